#pragma once

#include <spool/spool.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// What the training programs share: their common flags, stopping and resuming, and the files that they leave.

namespace CLI {
class App;
}

namespace support {

/// Prints a line, on the first rank alone.
void say(const std::string& line);

class Run {
 public:
  /// The three may be changed by flags.
  Run(const std::string& name, const std::string& description, int epochs, double rate, std::string output);
  ~Run();

  /// Adds a flag, whose default is the variable's value. An integer must be positive.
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

  /// Names what checkpoints hold, and with --resume loads it.
  template <class... Parts>
  void keep(Parts&... parts) {
    save_ = [&parts..., path = checkpoint_] { spool::distributed::save_checkpoint(path, parts...); };
    if (resumes_) spool::load_checkpoint(checkpoint_, parts...);
    catch_interrupts();
  }

  void save() const { save_(); }

  /// Call between steps. After Ctrl-C or SIGTERM, it saves a checkpoint and ends `main`.
  void stop_if_interrupted() const;

  /// Calls `export_to` with the output's path, and draws the losses beside that.
  void finish(const std::vector<float>& losses, const std::function<void(const std::string&)>& export_to) const;

  int epochs;
  double rate;
  spool::Device device;

 private:
  spool::DType precision() const { return precision_ == "bf16" ? spool::DType::bf16 : spool::DType::f32; }
  static void catch_interrupts();

  std::unique_ptr<CLI::App> app_;
  std::string output_;
  std::string checkpoint_;
  std::string device_name_ = "auto";
  std::string precision_ = "f32";
  std::uint64_t seed_ = 0;
  bool eager_ = false;
  bool resumes_ = false;
  std::function<void()> save_;
};

}  // namespace support
