#pragma once

#include <span>
#include <string>

#include "kernels/cuda/codegen/compiler.h"
#include "tests/simulator/kernels/grid.h"

namespace spool::simulator {

/// A kernel's source with the headers that it includes written out.
std::string with_headers(const std::string& source, std::span<const cuda::EmbeddedHeader> headers);

/// Compiles such a source for the host, with a check of every access's alignment, and loads it for good. Spool's cache
/// keeps the result.
KernelEntry compile_for_host(const std::string& source);

struct Grid {
  Position size;
  unsigned block_threads;
  unsigned cluster_blocks = 1;
  std::size_t shared_bytes = 0;
  void* fault_record = nullptr;
};

/// Runs every thread of a grid, one at a time. Only one grid may be running in a process.
void run_grid(KernelEntry kernel, const Grid& grid, const void* arguments);

}  // namespace spool::simulator
