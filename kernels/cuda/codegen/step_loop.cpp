#include <fmt/format.h>

#include <algorithm>

#include "kernels/cuda/codegen/wiring.h"

// The launch of device/step_loop.cuh.

namespace spool::cuda {
namespace {

/// A step takes as long as a block needs to read its weights, so clusters grow until that is no more than this.
constexpr int64_t kQuickWeightBytes = 32 << 10;
constexpr int kMostRowBytes = 32;

}  // namespace

std::optional<KernelLaunch> step_loop_launch(const StepLoop& loop, const ChipLimits& limits) {
  const DType dtype = loop.product.dtype;
  const Shape shape{loop.steps, loop.batch(), loop.hidden()};
  const int64_t depth = loop.right.shape[0];
  const int64_t gates = loop.right.shape[1] / shape[2];

  int cluster = 1;
  const auto units = [&] { return ceil_div(shape[2], cluster); };
  const auto weight_bytes = [&] { return depth * gates * units() * size_of(dtype); };
  while (cluster < limits.cluster_blocks && weight_bytes() > kQuickWeightBytes) cluster *= 2;
  const int64_t splits = std::clamp<int64_t>(kBlockThreads / (gates * units()), 1, depth);

  // As few sequences to a cluster as leave each block a multiprocessor of its own.
  const int number_bytes = size_of(arithmetic_type(dtype));
  const auto shared_bytes = [&](int rows) {
    return (depth + splits * gates * units()) * rows * number_bytes + weight_bytes();
  };
  int rows = 1;
  while (ceil_div(shape[1], rows) * cluster > limits.multiprocessors && 2 * rows * number_bytes <= kMostRowBytes &&
         shared_bytes(2 * rows) <= limits.shared_bytes)
    rows *= 2;
  if (shared_bytes(rows) > limits.shared_bytes) return std::nullopt;

  const ir::Pointwise call{loop.program, arithmetic_type(dtype), shape, loop.operands};
  Wiring wiring(call.arithmetic);
  wiring.add(call);
  wiring.loops = loop.loops();
  wiring.vectorize(1);
  wiring.variant.loops.wide_index = true;  // Signed, for steps that go backward.
  const std::string function = fmt::format("StepLoopBlock<{}, {}>::run", stored_type(dtype), rows);
  KernelLaunch launch = wiring.launch({"step_loop.cuh", function, "StepLoopTail"}, natural_order(wiring.loops));
  launch.blocks = ceil_div(shape[1], rows) * cluster;
  launch.cluster_blocks = cluster;
  launch.shared_bytes = static_cast<int>(shared_bytes(rows));
  launch.append_argument(StepLoopTail{loop.left.data, loop.left.strides[0], loop.left.strides[1], loop.right.data,
                                      loop.right.strides[0], loop.right.strides[1], loop.product.data, depth, gates,
                                      cluster, units(), splits});
  return launch;
}

}  // namespace spool::cuda
