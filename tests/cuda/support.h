#pragma once

#include "tests/support/testing.h"

#include "kernels/cuda/handle.h"
#include "tests/simulator/counts.h"

// These tests run only on the simulated GPU. test_simulated.py starts them, some with options of their own.

namespace spool::testing {

inline constexpr Device kGpu = Device::cuda();
inline constexpr TensorOptions kOnGpu{.device = kGpu};

inline simulator::Counts counts() { return simulator::current_counts().value(); }

/// The launches and bytes that `body` adds.
inline simulator::Counts cost_of(const std::function<void()>& body) {
  const simulator::Counts before = counts();
  body();
  const simulator::Counts after = counts();
  return {.launches = after.launches - before.launches,
          .graph_launches = after.graph_launches - before.graph_launches,
          .own_bytes = after.own_bytes - before.own_bytes,
          .wide_bytes = after.wide_bytes - before.wide_bytes};
}

/// Memory of the current device, which is someone else's to free.
inline float* device_floats(std::size_t count) {
  void* address = nullptr;
  cuda::check(cudaMalloc(&address, count * sizeof(float)));
  return static_cast<float*>(address);
}

}  // namespace spool::testing
