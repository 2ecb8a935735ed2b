#include <algorithm>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pointwise/evaluator.h"
#include "kernels/cpu/pointwise/short_loops.h"
#include "kernels/cpu/threads.h"
#include "src/ir/reducer_identity.h"

// A reduction walks its input in memory order, tile by tile, and folds each tile into wide totals. The work is cut into
// pieces by its size alone, so that the result does not depend on the number of threads.

namespace spool::cpu {
namespace {

constexpr int64_t kMostPieces = 256;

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
    if (reduced) {
      const int64_t terms = loops.count() / result_count;
      pieces = std::min({pieces, terms / 32, std::max<int64_t>(32, terms / 256)});
    }
    if (pieces > best.pieces) best = {loop, pieces, reduced};
  }
  return best;
}

/// Gives the totals dense strides in the order of the loops, and returns the views that address the real results in
/// that same order.
Views redirect_results(const ir::Reduction& call, LoopNest& loops) {
  Views results;
  for (int operand = loops.operand_count - static_cast<int>(call.results().size()); const View& real : call.results()) {
    View& result = results.emplace_back(View{.data = real.data, .dtype = real.dtype});
    for (int loop = 0; loop < loops.rank; ++loop) {
      int64_t& stride = loops.strides[loop][operand];
      if (stride == 0) continue;
      result.strides.insert(0, stride);
      stride = result.shape.numel();
      result.shape.insert(0, loops.sizes[loop]);
    }
    ++operand;
  }
  return results;
}

/// Folds the results for a tile into `totals`, which is [outputs, results].
void fold_tile(const ir::Reduction& call, const LoopNest& loops, Evaluator& evaluator, const Tiling::Tile& tile,
               const View& totals) {
  const auto accumulate = tile_kernels(call.arithmetic).accumulate[static_cast<int>(call.reducer)];
  const int out = loops.operand_count - 1;
  for (int output = 0; output < totals.shape[0]; ++output) {
    std::byte* start = totals.data + (output * totals.strides[0] + tile.offsets[out]) * size_of(totals.dtype);
    accumulate(evaluator.result(call.stored_outputs + output), {start, loops.strides[1][out], loops.strides[0][out]},
               tile.extent);
  }
}

void reduce_piece(const ir::Reduction& call, LoopNest loops, const Cut& cut, int64_t piece, const View& totals) {
  const auto [first, count] = share(loops.sizes[cut.loop], piece, cut.pieces);
  loops.sizes[cut.loop] = count;
  const Tiling tiling(call, loops, call.stored_outputs);
  Evaluator evaluator(call, loops, call.stored_outputs);
  for (int64_t index = 0; index < tiling.count(); ++index) {
    Tiling::Tile tile = tiling[index];
    for (int operand = 0; operand < loops.operand_count; ++operand)
      tile.offsets[operand] += first * loops.strides[cut.loop][operand];
    evaluator.run(tile);
    fold_tile(call, loops, evaluator, tile, totals);
  }
}

/// The kernel that scales dense totals into a result.
ir::Pointwise storing(const ir::Reduction& call, const View& result) {
  const View totals = View::dense(result.data, call.total_dtype(), result.shape);
  // A product with 1 would flush a subnormal extreme, which would then equal no element.
  if (call.scale == 1) return {Program::identity(), totals.dtype, result.shape, {totals, result}};
  return {Program::of(Formula::multiply), totals.dtype, result.shape, {totals, View::of(call.scale), result}};
}

/// What depends only on a reduction's layout.
class Reducing {
 public:
  Reducing(const ir::Reduction& like, const LoopNest& loops, Runs runs) : loops_(loops) {
    stores_.reserve(like.results().size());
    for (const View& result : redirect_results(like, loops_)) {
      ir::Pointwise store = storing(like, result);
      Executable executable = prepare(store, runs);
      stores_.push_back({std::move(store), std::move(executable)});
      result_count_ = result.shape.numel();
    }
    cut_ = choose_cut(loops_, loops_.operand_count - 1, result_count_);
    keeps_tiles_ = runs == Runs::often && cut_.pieces == 1;
  }

  void operator()(const ir::Reduction& call, Runner& runner) {
    // Each piece's totals start on a cache line of their own.
    const DType wide = call.total_dtype();
    const View totals = runner.scratch(
        wide, {cut_.private_totals ? cut_.pieces : 1, std::ssize(stores_), ceil_div(result_count_, 8) * 8});
    if (wide == DType::f64) {
      std::fill_n(totals.as<double>(), totals.shape.numel(), reduction_identity<double>(call.reducer));
    } else {
      std::fill_n(totals.as<int64_t>(), totals.shape.numel(), reduction_identity<int64_t>(call.reducer));
    }
    if (keeps_tiles_) {
      const View own = totals.select(0, 0);
      tiles_.run(call, loops_, call.stored_outputs, [&](Evaluator& evaluator, const Tiling::Tile& tile) {
        fold_tile(call, loops_, evaluator, tile, own);
      });
    } else {
      parallel_for(cut_.pieces, kWorkPerThread, [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece)
          reduce_piece(call, loops_, cut_, piece, totals.select(0, cut_.private_totals ? piece : 0));
      });
    }

    const auto accumulate = tile_kernels(wide).accumulate[static_cast<int>(call.reducer)];
    for (int64_t piece = 1; piece < totals.shape[0]; ++piece)
      accumulate({totals.select(0, piece).data, 0, 1}, {totals.data, 0, 1}, {1, totals.strides[0]});
    for (int64_t index = 0; auto& [kernel, executable] : stores_) {
      Views& operands = kernel.as<ir::Pointwise>()->operands;
      operands.front().data = totals.data + index * totals.strides[1] * size_of(wide);
      operands.back().data = call.results()[index++].data;
      runner.run(executable, kernel);
    }
  }

 private:
  struct Store {
    ir::Kernel kernel;
    Executable executable;
  };

  LoopNest loops_;
  SmallVector<Store> stores_;
  int64_t result_count_ = 0;
  Cut cut_;
  bool keeps_tiles_ = false;
  KeptTiles tiles_;
};

void reduce_once(const ir::Reduction& call, Runner& runner) {
  const LoopNest loops = reduction_loop_nest(call);
  can_lengthen(call, loops) ? run_lengthened(call, loops, runner) : Reducing(call, loops, Runs::once)(call, runner);
}

}  // namespace

Executable prepare(const ir::Reduction& like, Runs runs) {
  if (runs == Runs::often) {
    if (const LoopNest loops = reduction_loop_nest(like); !can_lengthen(like, loops))
      return executable<ir::Reduction>(Reducing(like, loops, runs));
  }
  return executable<ir::Reduction>([](const ir::Reduction& call, Runner& runner) { reduce_once(call, runner); });
}

}  // namespace spool::cpu
