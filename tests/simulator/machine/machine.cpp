#include "tests/simulator/machine/machine.h"

#include <dlfcn.h>

#include <fstream>

namespace spool::simulator {
namespace {

void write_report() {
  Machine& state = machine();
  const std::scoped_lock lock(state.mutex);
  if (state.contexts.empty()) return;
  const auto [launches, single_launches, graph_launches, own_bytes, wide_bytes, spilling_launches, peak_bytes] =
      state.counts;
  nlohmann::ordered_json report{{"device", fmt::format("{} (simulated)", chip().name)},
                                {"launches", launches},
                                {"single_launches", single_launches},
                                {"graph_launches", graph_launches},
                                {"own_bytes", own_bytes},
                                {"wide_bytes", wide_bytes},
                                {"spilling_launches", spilling_launches},
                                {"peak_bytes", peak_bytes}};
  if (state.options.only_counts) fmt::print(stderr, "{}\n", report.dump());
  if (state.options.report.empty()) return;
  report["contexts"] = state.contexts;
  report["kernels"] = state.kernels;
  report["calls"] = state.calls;
  if (!(std::ofstream(state.options.report, std::ios::app) << report.dump() + '\n' << std::flush))
    fmt::print(stderr, "simulated GPU: cannot write to {}\n", state.options.report);
}

}  // namespace

Machine& machine() {
  static Machine& state = *[] {
    auto* made = new Machine();
    if (const char* text = std::getenv(Options::kVariable)) made->options = nlohmann::json::parse(text);
    std::atexit(write_report);
    return made;
  }();
  return state;
}

void* real_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) stop("{}", dlerror());
  return function;
}

SPOOL_ENTRY void spool_simulator_counts(Counts* counts) {
  const std::scoped_lock lock(machine().mutex);
  *counts = machine().counts;
}

}  // namespace spool::simulator
