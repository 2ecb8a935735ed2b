#pragma once

#include <vector>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// Every buffer starts on a multiple of this, as it would from an allocator.
inline constexpr int64_t kAlignment = 256;

/// Where the temporaries lie in one block of memory for each device. Those that are not alive at the same time share
/// it.
struct MemoryPlan {
  struct Arena {
    Device device;
    int64_t bytes = 0;
  };

  struct Place {
    int arena = -1;      ///< -1 for a buffer that is not a temporary, or is not used.
    int64_t offset = 0;  ///< Of the buffer's offset 0, which need not be a byte that it uses.
  };

  std::vector<Arena> arenas;
  std::vector<Place> places;  ///< By buffer.
};

MemoryPlan plan_memory(const Graph& graph);

/// The start of the used part of a buffer, rounded down to the alignment.
inline int64_t aligned_begin(const Usage& usage) { return usage.begin & -kAlignment; }

}  // namespace spool::graph
