#include "examples/support/run.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "examples/support/files.h"
#include "tools/run_program.h"

namespace support {
namespace {

using namespace spool;

volatile std::sig_atomic_t was_interrupted = 0;

struct Interrupted {};

/// Unless the name has an index, each rank takes its own GPU.
Device own_device(const std::string& name) {
  if (name == "auto") return distributed::device();
  const bool has_own = name == "cuda" && distributed::device().kind() == Device::Kind::cuda;
  return has_own ? distributed::device() : Device::parse(name);
}

}  // namespace

void say(const std::string& line) {
  if (distributed::rank() != 0) return;
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void report_accuracy(logging::Progress& progress, double accuracy, const std::string& data) {
  progress.record("validation accuracy", 100 * accuracy);
  say(fmt::format("{} accuracy: {:.2f}%", data, 100 * accuracy));
}

Run::Run(const std::string& name, const std::string& description, int epochs, double rate, std::string output)
    : epochs(epochs), rate(rate), app_(std::make_unique<CLI::App>(description, name)), output_(std::move(output)) {
  app_->option_defaults()->always_capture_default();
}

Run::~Run() = default;

void Run::flag(const std::string& name, double& value, const std::string& help) {
  app_->add_option(name, value, help)->check(CLI::Range(0.0, 1e6));
}

void Run::flag(const std::string& name, int& value, const std::string& help) {
  app_->add_option(name, value, help)->check(CLI::Range(1, 1'000'000));
}

void Run::flag(const std::string& name, std::string& value, const std::string& help,
               const std::vector<std::string>& choices) {
  CLI::Option* option = app_->add_option(name, value, help);
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void Run::required_flag(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required();
}

void Run::required_flag(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_->add_option(name, values, help)->required();
}

int Run::main(int argc, char** argv, const std::function<void()>& train) {
  flag("--epochs", epochs);
  app_->add_option("--lr", rate, "The highest learning rate");
  flag("--device", device_name_, "auto, cpu, cuda or cuda:N");
  flag("--output", output_, "The ONNX file; the chart and the checkpoint go beside it");
  flag("--logdir", log_dir_, "A folder for TensorBoard's files and scalars.csv");
  flag("--dtype", precision_, "Of the matmuls and convolutions; the weights stay f32", {"f32", "bf16"});
  app_->add_option("--seed", seed_);
  app_->add_flag("--eager", eager_, "Run op by op, without compile");
  const CLI::Option* resume =
      app_->add_option("--resume", resumed_, "Go on from this checkpoint, or from the one beside the output")
          ->expected(0, 1);
  try {
    return run_program(*app_, argc, argv, [&] {
      choose_checkpoints(resume->count() > 0);
      flags_ = FlagValues(*app_, {"--help", "--logdir", "--output", "--resume"});
      device = own_device(device_name_);
      manual_seed(seed_);
      train();
    });
  } catch (const Interrupted&) {
    say(fmt::format("\nsaved {}; go on with --resume", checkpoint_));
    return 128 + SIGINT;
  }
}

void Run::choose_checkpoints(bool resumes) {
  checkpoint_ = std::filesystem::path(output_).replace_extension(".ckpt");
  if (resumes && resumed_.empty()) resumed_ = checkpoint_;
  owns_checkpoint_ = is_same_file(checkpoint_, resumed_);
  if (is_same_file(output_, checkpoint_) || is_same_file(output_, resumed_))
    throw std::runtime_error(fmt::format("--output {} would overwrite a checkpoint", output_));
}

void Run::check_output() const {
  distributed::on_first_rank([&] { require_writable(output_); });
}

void Run::save() {
  if (!std::exchange(owns_checkpoint_, true)) {
    distributed::on_first_rank([&] {
      if (!std::filesystem::exists(checkpoint_)) return;
      say(fmt::format("\nkept the earlier {} as {}", checkpoint_, keep_copy(checkpoint_).string()));
    });
  }
  write_();
}

void Run::announce(const std::string& data) const {
  const int ranks = distributed::size();
  say(fmt::format("{} on {}{}: {}", data, ranks > 1 ? fmt::format("{} ranks, each ", ranks) : "", to_string(device),
                  describe(device)));
}

// A second signal ends the program at once.
void Run::catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { was_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void Run::stop_if_interrupted() {
  if (distributed::mean(was_interrupted) == 0) return;
  save();
  throw Interrupted();
}

void Run::finish(const logging::Progress& progress, const std::function<void(const std::string&)>& export_to) const {
  distributed::on_first_rank([&] {
    export_to(output_);
    const std::string chart = std::filesystem::path(output_).replace_extension().string() + "-loss.svg";
    logging::write_chart(chart, progress.curves());
    say(fmt::format("wrote {} and {}", output_, chart));
  });
}

}  // namespace support
