#pragma once

#include <functional>
#include <vector>

#include "kernels/cuda/context.h"

namespace spool::cuda {

/// Records the tasks' launches as one CUDA graph, with a branch for each stream, and returns a function that launches
/// it.
std::function<void()> capture_graph(Context& context, const std::vector<CapturedTask>& tasks);

}  // namespace spool::cuda
