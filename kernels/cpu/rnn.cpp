#include <tuple>

#include "kernels/common/stepwise.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/partition.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/pointwise/evaluator.h"
#include "kernels/cpu/threads.h"

// All steps of an f32 layer run in one parallel region. Each thread owns some sequences and a slice of the hidden
// units, and applies the gates to its part of a product while that is in cache.

namespace spool::cpu {
namespace {

/// The weight as panels: for each slice of the hidden units, those of each gate.
class SlicedWeight {
 public:
  SlicedWeight(const StepLoop& loop, int64_t slices, Runner& runner)
      : depth_(loop.right.shape[0]),
        slices_(slices),
        // A single slice has no gaps between its gates.
        block_width_(slices == 1 ? loop.right.shape[1] : loop.hidden()),
        blocks_(loop.right.shape[1] / block_width_) {
    const auto pack = [&](Runner& /*packer*/, std::byte* memory) {
      memory_ = memory;
      const Floats weight = Floats::of(loop.right);
      for_each_worker(slices, [&](int64_t slice) {
        for_each_block(slice, [&](int64_t first, int64_t count, const Panels& panels) {
          panels.pack(weight.some_columns(first, count));
        });
      });
    };
    memory_ = runner.packed(loop.right, kSlicePanels + slices * kPackLayouts,
                            blocks_ * Panels(depth_, block_width_).bytes(), std::ref(pack));
  }

  /// Calls `visit(first column, columns, panels)`.
  template <class Visit>
  void for_each_block(int64_t slice, Visit visit) const {
    const auto [first, count] = share(block_width_, slice, slices_, vector_lanes());
    for (int64_t block = 0; block < blocks_; ++block) {
      const int64_t offset = depth_ * (first * blocks_ + block * whole_vectors(count));
      visit(block * block_width_ + first, count, Panels(depth_, count, memory_ + offset * sizeof(float)));
    }
  }

 private:
  int64_t depth_;
  int64_t slices_;
  int64_t block_width_;
  int64_t blocks_;
  std::byte* memory_ = nullptr;
};

/// One thread's part of a loop.
class Part {
 public:
  Part(const StepLoop& loop, const Partition& parts, int64_t index)
      : loop_(loop),
        slice_(index % parts.columns),
        call_{loop.program, DType::f32, {}, loop.operands},
        loops_(loop.loops()) {
    const auto [first_unit, units] = share(loop.hidden(), slice_, parts.columns, vector_lanes());
    std::tie(first_row_, loops_.sizes[1]) = share(loop.batch(), index / parts.columns, parts.rows);
    loops_.sizes[0] = units;
    for (int operand = 0; View& view : call_.operands) {
      view.data +=
          (first_unit * loops_.strides[0][operand] + first_row_ * loops_.strides[1][operand]) * size_of(view.dtype);
      ++operand;
    }
  }

  void run(const SlicedWeight& weight, bool meets) const {
    const int outputs = static_cast<int>(call_.outputs().size());
    const Tiling tiling(call_, loops_, outputs);
    Evaluator evaluator(call_, loops_, outputs);
    const Floats product = own_rows(loop_.product);
    const int64_t tiles = tiling.count() / loop_.steps;
    for (int64_t step = 0; step < loop_.steps; ++step) {
      if (loop_.left.present()) {
        const Floats left = own_rows(loop_.left.select(0, step));
        weight.for_each_block(slice_, [&](int64_t first, int64_t count, const Panels& panels) {
          multiply(left, panels, product.some_columns(first, count));
        });
      }
      for (int64_t tile = 0; tile < tiles; ++tile) evaluator.run(tiling[step * tiles + tile]);
      if (meets) meet_other_workers();
    }
  }

 private:
  Floats own_rows(const View& matrix) const { return Floats::of(matrix).some_rows(first_row_, loops_.sizes[1]); }

  const StepLoop& loop_;
  int64_t slice_;
  int64_t first_row_ = 0;
  ir::Pointwise call_;
  LoopNest loops_;
};

void run_loops(const std::vector<StepLoop>& loops, Runner& runner) {
  const StepLoop& like = loops[0];
  if (like.product.dtype != DType::f32 || !is_worth_packing(loops)) return run_stepwise(loops, runner);

  const int64_t step_cost = like.batch() * (like.right.shape.numel() / vector_lanes() + 4 * like.hidden());
  const int threads = loops[1].steps * step_cost < kWorkPerThread ? 1 : available_threads();
  const Partition parts =
      partition_steps({like.batch(), like.hidden(), like.right.shape[0], vector_lanes(), vector_lanes(), 0, false},
                      like.right.shape[1] / like.hidden(), threads);
  const SlicedWeight weight(like, parts.columns, runner);
  const bool meets = parts.columns > 1;
  for_each_worker(meets ? threads : parts.count(), [&](int64_t worker) {
    for (const StepLoop& loop : loops) {
      if (worker < parts.count()) Part(loop, parts, worker).run(weight, meets);
      for (int64_t step = 0; worker >= parts.count() && step < loop.steps; ++step) meet_other_workers();
    }
  });
}

}  // namespace

void run(const ir::RnnSteps& steps, Runner& runner) { run_loops(step_loops(steps, runner), runner); }
void run(const ir::RnnStepsGrad& gradients, Runner& runner) { run_loops(step_loops(gradients, runner), runner); }

void run(const ir::RnnLayer& /*layer*/, Runner& /*runner*/) {
  fail("recurrent layer", "its gradient must be computed on the device on which it ran");
}

}  // namespace spool::cpu
