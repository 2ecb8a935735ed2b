#include "kernels/cuda/codegen/programs.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

// Launches of pointwise programs: alone, in batches, or under a max pooling.

namespace spool::cuda {
namespace {

constexpr int kMostWidth = 16;
constexpr std::size_t kWordBytes = sizeof(int64_t);

Frame pointwise_frame(int batch_bytes = 0) { return {"pointwise.cuh", "pointwise", "PointwiseTail", batch_bytes}; }

PointwiseTail plan_threads(Wiring& wiring, const View& output, bool is_in_batch) {
  // With less work, threads are better spent side by side.
  constexpr int64_t kFewestPacketsForTurns = 1 << 17;
  wiring.merge_loops(output.shape, output);
  wiring.vectorize(kMostWidth);
  const int outermost = wiring.variant.loops.rank - 1;
  const int64_t size = wiring.loops.sizes[outermost];
  const int64_t count = wiring.loops.count();
  if (is_in_batch || count >= kFewestPacketsForTurns) wiring.take_turns({&outermost, 1});
  const int64_t part = ceil_div(size, wiring.variant.loops.turns);
  return {.threads = count / size * part, .count = count, .part = part, .first_block = 0};
}

/// Calls that take the same kernel.
struct Group {
  Wiring first;
  CacheKey key;
  std::vector<int64_t> arguments = {0};  ///< A Batch.
  int64_t blocks = 0;
};

KernelLaunch batch_launch(Group& group) {
  // A launch copies all of its argument, so a small batch gets a small one.
  const int bytes = group.arguments.size() * kWordBytes <= kSmallArgumentBytes ? kSmallArgumentBytes : kArgumentBytes;
  KernelLaunch launch = group.first.launch(pointwise_frame(bytes), {});
  launch.blocks = group.blocks;
  launch.arguments = std::move(group.arguments);
  launch.arguments.resize(bytes / kWordBytes);
  return launch;
}

}  // namespace

KernelLaunch pointwise_launch(Wiring& wiring, const View& output) {
  const PointwiseTail tail = plan_threads(wiring, output, false);
  KernelLaunch launch = wiring.launch(pointwise_frame(), natural_order(wiring.loops));
  launch.blocks = ceil_div(tail.threads, kBlockThreads);
  launch.append_argument(tail);
  return launch;
}

KernelLaunch pointwise_launch(const ir::Pointwise& call) {
  Wiring wiring(call.arithmetic);
  wiring.add(call);
  return pointwise_launch(wiring, call.operands.back());
}

std::vector<KernelLaunch> pointwise_batch_launches(std::span<const ir::Pointwise> calls) {
  std::vector<Group> groups;
  for (const ir::Pointwise& call : calls) {
    Wiring wiring(call.arithmetic);
    wiring.add(call);
    PointwiseTail tail = plan_threads(wiring, call.operands.back(), true);
    KernelLaunch part = wiring.launch(pointwise_frame(), natural_order(wiring.loops));
    auto group = std::ranges::find_if(groups, [&](const Group& each) {
      return each.key.bytes() == part.key.bytes() &&
             (each.arguments.size() + part.arguments.size()) * kWordBytes + sizeof(tail) <= kArgumentBytes;
    });
    if (group == groups.end()) group = groups.insert(group, {std::move(wiring), part.key});
    tail.first_block = group->blocks;
    part.append_argument(tail);
    ++group->arguments[0];
    group->arguments.insert(group->arguments.end(), part.arguments.begin(), part.arguments.end());
    group->blocks += ceil_div(tail.threads, kBlockThreads);
  }
  std::vector<KernelLaunch> launches;
  std::ranges::transform(groups, std::back_inserter(launches), batch_launch);
  return launches;
}

KernelLaunch max_pool_launch(const ir::Pointwise& images, const ir::Pooling& pooling) {
  Wiring wiring(images.arithmetic);
  wiring.add(images);
  constexpr std::array kAxes{1, 0, 3, 2};
  wiring.loops = {.rank = 4, .operand_count = static_cast<int>(images.operands.size())};
  for (int loop = 0; const int axis : kAxes) {
    wiring.loops.sizes[loop] = images.shape[axis];
    for (int operand = 0; const View& view : images.operands)
      wiring.loops.strides[loop][operand++] = broadcast_stride(view, images.shape, axis);
    ++loop;
  }
  wiring.vectorize(pool_width(pooling));
  wiring.take_turns(std::array{2, 3});
  const int64_t count = pooling.to.shape.numel();
  wiring.variant.loops.wide_index |= count >= int64_t{1} << 31;
  const Frame frame{"max_pool.cuh", fmt::format("MaxPool<{}>::run", stored_type(pooling.to.dtype)), "PoolArguments"};
  KernelLaunch launch = wiring.launch(frame, natural_order(wiring.loops));
  launch.blocks = ceil_div(count / wiring.variant.loops.width, kBlockThreads);
  launch.append_argument(pool_arguments(pooling));
  return launch;
}

}  // namespace spool::cuda
