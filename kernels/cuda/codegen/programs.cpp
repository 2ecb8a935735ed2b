#include <algorithm>
#include <bit>

#include "kernels/cuda/codegen/program_source.h"
#include "src/ir/reducer_identity.h"

// Launches of pointwise programs, alone or under a reduction.

namespace spool::cuda {
namespace {

int64_t round_up_to_power_of_two(int64_t count) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(count)); }

KernelLaunch pointwise_launch(const ir::Pointwise& call, bool batched) {
  LoopNest loops = loop_nest(call.shape, call.operands, static_cast<int>(call.operands.size()) - 1);
  Variant variant = vectorize(call, loops, 8);
  variant.stored = call.outputs().size();
  variant.batched = batched ? 1 : 0;
  KernelLaunch launch{CacheKey('p', call.program->digest, variant),
                      [program = call.program, variant] {
                        return program_source(*program, variant, {"pointwise.cuh", "pointwise", "PointwiseTail"});
                      },
                      ceil_div(loops.count(), kBlockThreads)};
  append_loops(launch, loops, natural_order(loops), call.operands, call.arithmetic);
  launch.append_argument(PointwiseTail{loops.count()});
  return launch;
}

}  // namespace

KernelLaunch pointwise_launch(const ir::Pointwise& call) { return pointwise_launch(call, false); }

std::vector<KernelLaunch> pointwise_batch_launches(std::span<const ir::Pointwise> calls) {
  constexpr std::size_t kWords = kArgumentBytes / sizeof(int64_t);
  std::vector<KernelLaunch> launches;
  for (const ir::Pointwise& call : calls) {
    KernelLaunch next = pointwise_launch(call, true);
    const auto shared = std::ranges::find_if(launches, [&](const KernelLaunch& launch) {
      return launch.key.bytes() == next.key.bytes() && launch.arguments.size() + next.arguments.size() <= kWords;
    });
    if (shared == launches.end()) {
      launches.push_back(std::move(next));
      continue;
    }
    shared->arguments.insert(shared->arguments.end(), next.arguments.begin(), next.arguments.end());
    shared->blocks = std::max(shared->blocks, next.blocks);
    ++shared->grid_rows;
  }
  for (KernelLaunch& launch : launches) launch.arguments.resize(kWords);
  return launches;
}

KernelLaunch reduce_launch(const ir::Reduction& call, const ReductionResources& resources) {
  // A thread's totals go through shared memory, of which a block has 48 KiB.
  const int64_t lane_bytes = (std::ssize(call.program->outputs) - call.stored_outputs) * size_of(call.arithmetic);
  LoopNest loops = reduction_loop_nest(call);
  Variant variant = vectorize(call, loops, static_cast<int>(std::bit_floor<std::uint64_t>(128 / lane_bytes)));
  const auto is_kept = [&](int loop) { return loops.strides[loop][loops.operand_count - 1] != 0; };
  const auto [order, kept_rank, kept_count, reduced_count] = split_loops(loops, is_kept);
  variant.kept_rank = kept_rank;
  variant.along_rows = is_kept(0) ? 0 : 1;
  variant.fold = formula_of(call.reducer);
  variant.stored = call.stored_outputs;

  ReduceTail tail{.kept_count = kept_count,
                  .reduced_count = reduced_count,
                  .reducing_threads = 1,
                  .identity = number_bits(reduction_identity(call.reducer, call.arithmetic), call.arithmetic),
                  .scale = number_bits(call.scale, call.arithmetic),
                  .partials = nullptr,
                  .finished = resources.counters};
  // A block reads at least 256 bytes in a row, if there are that many, and gives its other threads to the reduction.
  constexpr int64_t kElementsPerThread = 4;
  const int64_t side_by_side =
      is_kept(0) ? std::min<int64_t>(round_up_to_power_of_two(tail.kept_count), 64 / variant.width) : 1;
  tail.reducing_threads = std::min(round_up_to_power_of_two(ceil_div(tail.reduced_count, kElementsPerThread)),
                                   kBlockThreads / side_by_side);

  KernelLaunch launch{CacheKey('r', call.program->digest, variant),
                      [program = call.program, variant] {
                        return program_source(*program, variant, {"reduce.cuh", "reduce", "ReduceTail"});
                      },
                      ceil_div(tail.kept_count, kBlockThreads / tail.reducing_threads)};
  const int64_t wanted_blocks = std::min(4 * resources.multiprocessors, kReductionCounters);
  const int64_t worthwhile_rows = tail.reduced_count / (tail.reducing_threads * 2 * kElementsPerThread);
  launch.grid_rows = std::max<int64_t>(std::min(wanted_blocks / launch.blocks, worthwhile_rows), 1);
  if (launch.grid_rows > 1)
    tail.partials = resources.make_scratch(launch.grid_rows * tail.kept_count * variant.width * lane_bytes);
  append_loops(launch, loops, order, call.operands, call.arithmetic);
  launch.append_argument(tail);
  return launch;
}

}  // namespace spool::cuda
