#pragma once

#include <spool/spool.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "examples/support/flag_values.h"

// What the training programs share: their common flags, stopping and resuming, and the files that they leave.

namespace CLI {
class App;
}

namespace support {

/// Prints a line, on the first rank alone.
void say(const std::string& line);

/// Prints an accuracy from 0 to 1 as that of the "validation" or the "test" data, and records it for the chart.
void report_accuracy(spool::logging::Progress& progress, double accuracy, const std::string& data = "validation");

class Run {
 public:
  /// The three may be changed by flags.
  Run(const std::string& name, const std::string& description, int epochs, double rate, std::string output);
  ~Run();

  /// Adds a flag, whose default is the variable's value. An integer must be positive, and a real not negative.
  void flag(const std::string& name, double& value, const std::string& help);
  void flag(const std::string& name, int& value, const std::string& help = "");
  void flag(const std::string& name, std::string& value, const std::string& help,
            const std::vector<std::string>& choices = {});
  void required_flag(const std::string& name, std::string& value, const std::string& help);
  void required_flag(const std::string& name, std::vector<std::string>& values, const std::string& help);

  /// Parses the command line, seeds the generator and calls `train`. A refusal goes to standard error, and gives the
  /// exit status 1.
  int main(int argc, char** argv, const std::function<void()>& train);

  /// Prints what is trained on, and where.
  void announce(const std::string& data) const;

  /// `step` under the chosen precision, and compiled unless --eager was given.
  template <class Step>
  auto fast(Step step) const {
    const auto mixed = [step, dtype = precision()](auto&&... arguments) {
      const spool::Autocast scope(dtype);
      return step(arguments...);
    };
    return [mixed, compiled = spool::compile(mixed, {.plan_at_once = true}), eager = eager_](
               auto&&... arguments) mutable { return eager ? mixed(arguments...) : compiled(arguments...); };
  }

  /// The bar for all the epochs, which also logs to --logdir. `unit` is what its speed counts.
  spool::logging::Progress progress(std::int64_t steps_per_epoch, const std::string& unit) const {
    return {epochs, steps_per_epoch, {.unit = unit, .log_dir = log_dir_}};
  }

  /// Names what checkpoints hold. With --resume it loads that, and says which flags differ from the saved run's.
  template <class... Parts>
  void keep(Parts&... parts) {
    check_output();
    write_ = [this, &parts...] { spool::distributed::save_checkpoint(checkpoint_, parts..., flags_); };
    if (!resumed_.empty()) {
      FlagValues earlier;
      FlagValues::are_in(resumed_) ? spool::load_checkpoint(resumed_, parts..., earlier)
                                   : spool::load_checkpoint(resumed_, parts...);
      for (const std::string& change : flags_.changes_from(earlier)) say(change);
    }
    catch_interrupts();
  }

  /// Writes the checkpoint beside the output. If another run's lies there, it is kept under a numbered name.
  void save();

  /// Call between steps. After Ctrl-C or SIGTERM, it saves a checkpoint and ends `main`.
  void stop_if_interrupted();

  /// Calls `export_to` with the output's path, and draws the curves beside that.
  void finish(const spool::logging::Progress& progress, const std::function<void(const std::string&)>& export_to) const;

  int epochs;
  double rate;
  spool::Device device;

 private:
  spool::DType precision() const { return precision_ == "bf16" ? spool::DType::bf16 : spool::DType::f32; }
  void choose_checkpoints(bool resumes);
  void check_output() const;
  static void catch_interrupts();

  std::unique_ptr<CLI::App> app_;
  std::string output_;
  std::string checkpoint_;  ///< The one that is written.
  std::string resumed_;     ///< The one that is read, if any.
  std::string log_dir_;
  std::string device_name_ = "auto";
  std::string precision_ = "f32";
  std::uint64_t seed_ = 0;
  bool eager_ = false;
  bool owns_checkpoint_ = false;
  FlagValues flags_;
  std::function<void()> write_;
};

}  // namespace support
