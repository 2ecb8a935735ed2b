#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <optional>

namespace spool::simulator {

/// What a process has asked of its simulated devices so far. Work counts when it is queued, and that of a graph at
/// each launch.
struct Counts {
  std::int64_t launches = 0;         ///< Kernels, and calls of cuDNN, cuBLASLt and NCCL.
  std::int64_t single_launches = 0;  ///< Those of them that were not in a graph.
  std::int64_t graph_launches = 0;
  std::int64_t own_bytes = 0;   ///< The memory that Spool's kernels read plus that which they write, each byte once.
  std::int64_t wide_bytes = 0;  ///< The part of that which moves in accesses of 16 bytes.
  std::int64_t spilling_launches = 0;  ///< Of Spool's kernels that keep registers in memory.
  std::int64_t peak_bytes = 0;         ///< The most that was allocated on one device.
};

/// Nothing outside the simulator.
inline std::optional<Counts> current_counts() {
  const auto read = reinterpret_cast<void (*)(Counts*)>(dlsym(RTLD_DEFAULT, "spool_simulator_counts"));
  if (read == nullptr) return std::nullopt;
  Counts counts;
  read(&counts);
  return counts;
}

}  // namespace spool::simulator
