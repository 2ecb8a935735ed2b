#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spool/logging/chart.h"
#include "spool/logging/summary_writer.h"
#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::logging {

struct ProgressOptions {
  std::string unit = "samples";        ///< What the speed counts.
  std::filesystem::path log_dir = {};  ///< If given, the losses and metrics also go to a `SummaryWriter` there.
};

/// Shows how training is going, on standard output and from the first rank: a bar on a terminal, and ten lines an epoch
/// in a log. It reads the losses only when it prints, so that a GPU is not made to wait at every step. As a part of a
/// checkpoint, it carries the curves over to the resumed run.
class Progress {
 public:
  /// With 0 steps for each epoch, the length is unknown: it then counts steps, and a log gets a line every ten seconds.
  /// Throws if a number is negative.
  Progress(std::int64_t epochs, std::int64_t steps_per_epoch, const ProgressOptions& options = {});
  /// Shows and logs the last steps, if the loop ended within an epoch.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Call after each step, with this rank's loss and the number of samples that it took. Throws unless the loss has one
  /// element.
  void step(const Tensor& loss, std::int64_t samples);

  /// Adds a point at the present step to the curve of a metric, such as "validation accuracy". The name is as a
  /// `SummaryWriter`'s tag, and not "loss".
  void record(const std::string& name, double value);

  /// How many steps have been made, with those before a checkpoint.
  std::int64_t steps() const { return steps_; }

  /// For `write_chart`: "loss", with the first rank's loss at each step from 1, and then the metrics.
  std::vector<Curve> curves() const;

  /// The writer in `log_dir`, for histograms and images. Throws if there is none.
  SummaryWriter& writer();

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<float> losses() const;
  void read_losses();
  bool is_due() const;
  void print();
  void end_line();

  std::int64_t epochs_;
  std::int64_t steps_per_epoch_;
  std::string unit_;
  bool on_terminal_;
  std::optional<SummaryWriter> writer_;
  std::vector<Tensor> unread_;
  std::vector<float> losses_;
  std::vector<Curve> metrics_;
  std::int64_t steps_ = 0;
  std::int64_t resumed_steps_ = 0;
  std::int64_t printed_steps_ = 0;
  std::int64_t samples_ = 0;
  bool must_purge_ = false;
  bool line_is_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_print_ = start_;
};

}  // namespace spool::logging
#pragma GCC visibility pop
