#include <utility>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pointwise/evaluator.h"
#include "kernels/cpu/pointwise/short_loops.h"
#include "kernels/cpu/threads.h"

namespace spool::cpu {
namespace {

/// Tiles span the two innermost loops. If an operand is transposed, the loop along which it is dense becomes the
/// second.
void tile_transposition(LoopNest& loops) {
  for (int operand = 0; operand < loops.operand_count; ++operand) {
    for (int loop = 2; loop < loops.rank && loops.strides[0][operand] > 1; ++loop) {
      if (loops.strides[loop][operand] != 1) continue;
      std::swap(loops.sizes[1], loops.sizes[loop]);
      std::swap(loops.strides[1], loops.strides[loop]);
      return;
    }
  }
}

LoopNest loops_of(const ir::Pointwise& call) {
  LoopNest loops = loop_nest(call.shape, call.operands, static_cast<int>(call.operands.size()) - 1);
  tile_transposition(loops);
  return loops;
}

void run_loops(const ir::Pointwise& call, const LoopNest& loops, Runner& runner) {
  if (can_lengthen(call, loops)) return run_lengthened(call, loops, runner);
  const int outputs = static_cast<int>(call.outputs().size());
  const Tiling tiling(call, loops, outputs);
  parallel_for(tiling.count(), tiling.elements_per_tile() * call.program->cost(), [&](int64_t begin, int64_t end) {
    Evaluator evaluator(call, loops, outputs);
    for (int64_t tile = begin; tile < end; ++tile) evaluator.run(tiling[tile]);
  });
}

}  // namespace

Executable prepare(const ir::Pointwise& like, Runs runs) {
  if (like.shape.numel() == 0) return [](const ir::Kernel& /*kernel*/, Runner& /*runner*/) {};
  if (runs == Runs::once)
    return executable<ir::Pointwise>(
        [](const ir::Pointwise& call, Runner& runner) { run_loops(call, loops_of(call), runner); });
  const LoopNest loops = loops_of(like);
  const bool lengthens = can_lengthen(like, loops);
  return executable<ir::Pointwise>([=, count = like.shape.numel(), cost = like.program->cost(), tiles = KeptTiles()](
                                       const ir::Pointwise& call, Runner& runner) mutable {
    if (lengthens || workers_for(count, cost) > 1) return run_loops(call, loops, runner);
    tiles.run(call, loops, static_cast<int>(call.outputs().size()), [](Evaluator&, const Tiling::Tile&) {});
  });
}

void run(const ir::PointwiseBatch& batch, Runner& runner) {
  for (const ir::Pointwise& part : batch.parts) runner.emit(part);
}

}  // namespace spool::cpu
