#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "spool/state.h"

namespace support {

/// Shows how training is going: a bar on a terminal, and ten lines an epoch in a log, from the first rank. It reads the
/// losses only when it prints, so that a GPU is not made to wait at every step.
class Progress {
 public:
  /// `unit` is what the speed counts, such as "images".
  Progress(std::int64_t epochs, std::int64_t steps_per_epoch, std::string unit);

  /// Call after each step, with this rank's loss and the number of samples that it took.
  void step(const spool::Tensor& loss, std::int64_t samples);

  /// The loss of each step so far.
  std::vector<float> losses() const;

  spool::StateDict state_dict() const;
  void load_state_dict(const spool::StateDict& state);

 private:
  using Clock = std::chrono::steady_clock;

  void print();

  std::int64_t epochs_;
  std::int64_t steps_per_epoch_;
  std::string unit_;
  bool on_terminal_;
  std::vector<spool::Tensor> unread_;
  std::vector<float> losses_;
  std::int64_t steps_ = 0;
  std::int64_t resumed_steps_ = 0;
  std::int64_t samples_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_print_ = start_;
};

}  // namespace support
