#include <algorithm>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pointwise/evaluator.h"
#include "kernels/cpu/threads.h"
#include "src/ir/reducer_identity.h"

// A reduction walks its input in memory order, tile by tile, and folds each tile into wide totals. The work is cut into
// pieces by its size alone, so that the result does not depend on the number of threads.

namespace spool::cpu {
namespace {

constexpr int64_t kMostPieces = 32;

struct Cut {
  int loop = 0;
  int64_t pieces = 1;
  bool private_totals = false;  ///< The loop is a reduced one, so each piece needs totals of its own.
};

Cut choose_cut(const LoopNest& loops, int output, int64_t result_count) {
  const int64_t wanted = std::clamp<int64_t>(loops.count() / kWorkPerThread, 1, kMostPieces);
  Cut best;
  for (int loop = loops.rank - 1; loop >= 0 && best.pieces < wanted; --loop) {
    const bool reduced = loops.strides[loop][output] == 0;
    // Private totals must stay small beside the input, and pieces of the innermost loop must fill cache lines.
    int64_t pieces = std::min(wanted, loops.sizes[loop] / (loop == 0 ? 256 : 1));
    if (reduced) pieces = std::min(pieces, loops.count() / (32 * result_count));
    if (pieces > best.pieces) best = {loop, pieces, reduced};
  }
  return best;
}

/// Gives the totals dense strides in the order of the loops, and returns the shape and strides that address the real
/// outputs in that same order.
std::vector<View> redirect_outputs(const ir::Reduction& call, LoopNest& loops) {
  std::vector<View> outputs;
  for (int operand = static_cast<int>(call.inputs().size()) + call.stored_outputs; operand < loops.operand_count;
       ++operand) {
    View output{.data = call.operands[operand].data, .dtype = call.operands[operand].dtype};
    for (int loop = 0; loop < loops.rank; ++loop) {
      int64_t& stride = loops.strides[loop][operand];
      if (stride == 0) continue;
      output.strides.insert(0, stride);
      stride = output.shape.numel();
      output.shape.insert(0, loops.sizes[loop]);
    }
    outputs.push_back(output);
  }
  return outputs;
}

/// `totals` is [outputs, results].
void reduce_piece(const ir::Reduction& call, LoopNest loops, const Cut& cut, int64_t piece, const View& totals) {
  const int64_t size = loops.sizes[cut.loop];
  const int64_t first = size * piece / cut.pieces;
  loops.sizes[cut.loop] = size * (piece + 1) / cut.pieces - first;
  const auto accumulate = tile_kernels(call.arithmetic).accumulate[static_cast<int>(call.reducer)];
  const int out = loops.operand_count - 1;
  const Tiling tiling(call, loops, call.stored_outputs);
  Evaluator evaluator(call, loops, call.stored_outputs);
  for (int64_t index = 0; index < tiling.count(); ++index) {
    Tiling::Tile tile = tiling[index];
    for (int operand = 0; operand <= out; ++operand) tile.offsets[operand] += first * loops.strides[cut.loop][operand];
    evaluator.run(tile);
    for (int output = 0; output < totals.shape[0]; ++output) {
      std::byte* start = totals.data + (output * totals.strides[0] + tile.offsets[out]) * size_of(totals.dtype);
      accumulate(evaluator.result(call.stored_outputs + output, tile.extent),
                 {start, loops.strides[1][out], loops.strides[0][out]}, tile.extent);
    }
  }
}

}  // namespace

void run(const ir::Reduction& call, Runner& runner) {
  const Reducer reducer = call.reducer;
  LoopNest loops = reduction_loop_nest(call);
  const std::vector<View> outputs = redirect_outputs(call, loops);
  const int64_t result_count = outputs[0].shape.numel();
  const Cut cut = choose_cut(loops, loops.operand_count - 1, result_count);

  // Each piece's totals start on a cache line of their own.
  const DType wide = is_floating(call.arithmetic) ? DType::f64 : DType::i64;
  const View storage =
      runner.scratch(wide, {cut.private_totals ? cut.pieces : 1, std::ssize(outputs), ceil_div(result_count, 8) * 8});
  const View totals = storage.narrow(2, 0, result_count);
  runner.fill(storage, reduction_identity(reducer, wide));
  parallel_for(cut.pieces, kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      reduce_piece(call, loops, cut, piece, totals.select(0, cut.private_totals ? piece : 0));
    }
  });

  const View first = totals.select(0, 0);
  if (totals.shape[0] > 1) {
    const auto accumulate = tile_kernels(wide).accumulate[static_cast<int>(reducer)];
    for (int64_t piece = 1; piece < cut.pieces; ++piece) {
      accumulate({totals.select(0, piece).data, 0, 1}, {first.data, 0, 1}, {1, totals.strides[0]});
    }
  }
  for (int64_t index = 0; const View& output : outputs) {
    const View total = first.select(0, index++).reshape(output.shape);
    // A product with 1 would flush a subnormal extreme, which would then equal no element.
    if (call.scale == 1) {
      runner.emit(ir::Pointwise{Program::identity(), wide, output.shape, {total, output}});
    } else {
      runner.emit(
          ir::Pointwise{Program::of(Formula::multiply), wide, output.shape, {total, View::of(call.scale), output}});
    }
  }
}

}  // namespace spool::cpu
