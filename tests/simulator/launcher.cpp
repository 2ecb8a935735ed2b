// Runs a command with the simulator preloaded in front of NVIDIA's libraries.

#include <fmt/format.h>
#include <spool/device.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/simulator/options.h"

namespace {

using namespace spool::simulator;

constexpr const char* kProbeFlag = "--probe";

void set_options(const Options& options) { setenv(Options::kVariable, nlohmann::json(options).dump().c_str(), 1); }

void set_environment() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", fmt::format("{} {}", SIMULATOR_LIBRARY, preloaded != nullptr ? preloaded : "").c_str(), 1);
  // What is compiled for the simulator is of no use to a GPU, nor the other way round.
  const char* cache = std::getenv("SPOOL_SIMULATOR_CACHE");
  setenv("SPOOL_CACHE_DIR", cache != nullptr ? cache : DEFAULT_CACHE, 1);
}

/// Spool's check of a new GPU needs the arithmetic, so it is made, and remembered, before that is left out.
void pass_first_use(Options options) {
  options.only_counts = false;
  options.report.clear();
  set_options(options);
  if (fork() == 0) _exit(execl("/proc/self/exe", "spool-simulate", kProbeFlag, nullptr));
  wait(nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::strcmp(argv[1], kProbeFlag) == 0) {
    for (int index = 0; is_available(spool::Device::cuda(index));) ++index;
    return 0;
  }
  Options options;
  std::vector<std::string> chips;
  for (const Chip& chip : kChips) chips.emplace_back(chip.key);
  const auto simplified = [](std::string name) {
    std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    return CLI::detail::to_lower(name);
  };

  CLI::App app("Runs a command on simulated NVIDIA GPUs.", "spool-simulate");
  app.footer("The command and its arguments follow the options.");
  app.prefix_command();
  app.add_option("--chip", options.chip_key)->transform(simplified)->check(CLI::IsMember(chips))->capture_default_str();
  app.add_option("--devices", options.devices, "How many GPUs there are")->check(CLI::Range(0, 64))->default_val(1);
  app.add_option("--memory", options.memory_mib, "Of each GPU, in MiB")->check(CLI::Range(1, 1 << 20));
  app.add_flag("--count", options.only_counts, "Leave out the arithmetic, and print the launches and bytes");
  app.add_option("--report", options.report, "Append each process's counts to this file, as a line of JSON");
  app.add_option("--defect", options.defect, "Make a part go wrong")
      ->check(CLI::IsMember(std::vector<std::string>(kDefects.begin(), kDefects.end())));
  CLI11_PARSE(app, argc, argv);
  std::vector<std::string> words = app.remaining();
  if (!words.empty() && words[0] == "--") words.erase(words.begin());
  if (words.empty() || words[0].starts_with('-')) {
    fmt::print(stderr, "spool-simulate: {}; see --help\n",
               words.empty() ? "there is no command" : "there is no option " + words[0]);
    return 2;
  }
  if (!options.report.empty()) {
    options.report = std::filesystem::absolute(options.report);
    if (!std::ofstream(options.report, std::ios::app)) {
      fmt::print(stderr, "spool-simulate: {}: {}\n", options.report, std::strerror(errno));
      return 2;
    }
  }

  set_environment();
  if (options.only_counts) pass_first_use(options);
  set_options(options);
  fmt::print(stderr, "spool-simulate: the {} is simulated, so no time or rate says anything about a GPU\n",
             options.chip().name);
  std::vector<char*> command;
  for (std::string& word : words) command.push_back(word.data());
  command.push_back(nullptr);
  execvp(command[0], command.data());
  fmt::print(stderr, "spool-simulate: {}: {}\n", words[0], std::strerror(errno));
  return 127;
}
