#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/stepwise.h"
#include "kernels/cuda/device/arguments.h"
#include "src/runtime/backend.h"
#include "src/runtime/lru_cache.h"

// Everything about a launch that can be worked out without a GPU: which kernel, its source, its grid and its arguments.

namespace spool::cuda {

struct KernelLaunch {
  CacheKey key;                         ///< Equal for launches of the same source.
  std::function<std::string()> source;  ///< Defines `extern "C" __global__ void kernel`. Valid while the call is.
  int64_t blocks = 1;                   ///< Of `kBlockThreads` threads each.
  int64_t grid_rows = 1;
  std::vector<int64_t> arguments = {};
  int cluster_blocks = 1;
  int shared_bytes = 0;  ///< Beyond what the source declares.

  template <class Part>
  void append_argument(const Part& part) {
    static_assert(sizeof(Part) % sizeof(int64_t) == 0);
    arguments.resize(arguments.size() + sizeof(Part) / sizeof(int64_t));
    std::memcpy(&*(arguments.end() - sizeof(Part) / sizeof(int64_t)), &part, sizeof(Part));
  }
};

/// How many columns the grid of a split reduction can have.
inline constexpr int kReductionCounters = 1024;

/// What a reduction needs of its device.
struct ReductionResources {
  int multiprocessors;
  unsigned* counters;                              ///< `kReductionCounters` zeros.
  std::function<void*(std::size_t)> make_scratch;  ///< Called at most once for each launch.
};

KernelLaunch pointwise_launch(const ir::Pointwise& call);
/// Calls that take the same kernel share a launch, as long as their arguments fit in it.
std::vector<KernelLaunch> pointwise_batch_launches(std::span<const ir::Pointwise> calls);
KernelLaunch reduce_launch(const ir::Reduction& call, const ReductionResources& resources);
/// One launch, unless the rows are too few and too long to keep the GPU busy; then one for each sweep.
std::vector<KernelLaunch> chain_launches(const ir::Chain& chain, const ReductionResources& resources);

struct ChipLimits {
  int multiprocessors;
  int shared_bytes;    ///< The most that a block may ask for.
  int cluster_blocks;  ///< 1 before Hopper.
};

/// Nothing if the right-hand matrix does not fit in the shared memory of a cluster.
std::optional<KernelLaunch> step_loop_launch(const StepLoop& loop, const ChipLimits& limits);

KernelLaunch iota_launch(const View& out);
KernelLaunch random_launch(const View& seed, const View& offset, const View& out);

KernelLaunch gather_launch(const ir::Gather& gather);

/// With `in_order`, one thread folds all the values that may meet in an entry, so that no atomics are needed.
KernelLaunch scatter_launch(const ir::Scatter& scatter, bool in_order);

/// Sorts the rows of `keys`, and leaves their positions in `order`. `spare` is a second i64 matrix of that shape.
std::vector<KernelLaunch> sort_launches(const View& keys, bool descending, const View& order, const View& spare);

/// The images are dense and channels-last.
KernelLaunch pool_launch(const ir::Pooling& pooling);
/// Pools what the program would store, which is not read.
KernelLaunch max_pool_launch(const ir::Pointwise& images, const ir::Pooling& pooling);

/// `function` is "forward" or "backward"; see CrossEntropyArguments for the two views.
KernelLaunch cross_entropy_launch(std::string_view function, const ir::ClassScores& problem, const View& per_row,
                                  const View& out);

}  // namespace spool::cuda
