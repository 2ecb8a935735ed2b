#pragma once

#include <span>
#include <vector>

#include "src/compile/graph/def_use.h"
#include "src/compile/plan/schedule.h"
#include "src/runtime/runner.h"

namespace spool::graph {

/// Every buffer starts on a multiple of this, as it would from an allocator.
inline constexpr int64_t kAlignment = Runner::kAlignment;

/// Where the temporaries and the kernels' workspaces lie in one block of memory for each device. Those that are not
/// alive at the same time share it.
struct MemoryPlan {
  struct Arena {
    Device device;
    int64_t bytes = 0;
  };

  struct Place {
    int arena = -1;      ///< -1 for what has none.
    int64_t offset = 0;  ///< For a buffer, that of its offset 0, which need not be a byte that it uses.
  };

  std::size_t bytes() const;

  std::vector<Arena> arenas;
  std::vector<Place> buffers;

  // By instruction. Both are empty until a run has shown what the kernels ask for.
  std::vector<Place> workspaces;
  std::vector<std::size_t> workspace_bytes;
};

MemoryPlan plan_memory(const Graph& graph, const Schedule& schedule, std::span<const std::size_t> workspace_bytes);

/// The start of the used part of a buffer, rounded down to the alignment.
inline int64_t aligned_begin(const Uses& uses) { return uses.begin & -kAlignment; }

}  // namespace spool::graph
