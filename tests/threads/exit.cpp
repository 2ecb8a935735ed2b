#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <thread>

#include "tests/threads/workloads.h"

// Runs every family of kernels in the destructors of a global and of thread-local objects, all of which were made
// before Spool's first op. The argument says how the program ends.

namespace spool::testing {
namespace {

std::vector<Workload> workloads;
std::vector<Tensors> expected;
std::optional<onnx::Model> imported;

void require(const AssertionResult& result, const std::string& name) {
  if (result) return;
  std::cerr << name << ": " << result.message() << '\n';
  std::_Exit(1);
}

void run_workloads() {
  if (workloads.empty()) workloads = make_workloads();
  for (std::size_t index = 0; index < workloads.size(); ++index) {
    const Tensors results = workloads[index].run();
    if (index == expected.size()) expected.push_back(results);
    require(near(results, expected[index], workloads[index].tolerance), workloads[index].name);
  }
  if (!imported) imported.emplace(onnx::load(test_file("onnx/loop.onnx")));
  require(holds((*imported)({ones({2})})[0], {32, 243}), "an imported model");
}

/// Runs what has run before, and then shapes that need new plans.
struct LateUser {
  ~LateUser() {
    run_workloads();
    for (const Workload& workload : make_workloads(size))
      require(near(workload.run(), workload.run(), workload.tolerance), workload.name);
  }

  int64_t size;
};

const LateUser global{1};

void work() {
  thread_local const LateUser own{2};
  run_workloads();
}

}  // namespace
}  // namespace spool::testing

int main(int argc, char** argv) {
  using spool::testing::work;
  const std::string ending = argc > 1 ? argv[1] : "return";
  if (ending == "idle_main") {
    std::thread(work).join();
  } else if (ending == "exit_on_a_thread") {
    spool::testing::run_workloads();
    std::thread([] { std::exit(0); }).join();
  } else {
    work();
  }
  if (ending == "exit") std::exit(0);
}
