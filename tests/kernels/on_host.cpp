#include "tests/kernels/on_host.h"

#include <map>

#include "kernels/cuda/codegen/compiler.h"
#include "tests/simulator/kernels/host_kernel.h"

namespace spool::cuda {

void expect_compiles(const KernelLaunch& launch) {
  // The back end looks this symbol up in every kernel, also in one that never uses it.
  for (const int architecture : {80, 90}) {
    EXPECT_NE(compile_kernel(launch.source(), architecture).find("fault_record"), std::string::npos);
  }
}

// As on a GPU, kernels are found by their keys.
void run_on_host(const KernelLaunch& launch) {
  static std::map<std::string, simulator::KernelEntry> kernels;
  simulator::KernelEntry& entry = kernels[launch.key.bytes()];
  if (entry == nullptr) {
    expect_compiles(launch);
    entry = simulator::compile_for_host(simulator::with_headers(launch.source(), embedded_headers()));
  }
  FaultRecord fault{};
  simulator::run_grid(entry,
                      {{static_cast<unsigned>(launch.blocks), static_cast<unsigned>(launch.grid_rows)},
                       kBlockThreads,
                       static_cast<unsigned>(launch.cluster_blocks),
                       static_cast<std::size_t>(launch.shared_bytes),
                       &fault},
                      launch.arguments.data());
  EXPECT_EQ(fault.fault, 0);
}

}  // namespace spool::cuda
