#pragma once

#include "kernels/cpu/gemm/panel.h"

// The SIMD loops of attention's softmax. A tile has a row for each key and a column for each query, and its rows are
// filled up to whole vectors. So each query keeps to one lane, and no sum has to cross lanes. Plain pointers are rows
// with an element for each query.

namespace spool::cpu {

struct ScoreTileKernels {
  /// Whether a tile of the bias hides less than everything. Sets `seen` to 1 for the queries that see a key.
  bool (*note_visible)(const Floats& bias, float* seen);

  /// A hidden score becomes -inf, even if it was NaN.
  void (*add_bias)(const Floats& scores, const Floats& bias);

  /// One step of a softmax that meets its scores a tile at a time: raises the peaks, makes each score its exponential
  /// below the peak, and adds those to the totals. The totals and `sums` are first scaled down to the new peaks.
  void (*exponentiate)(const Floats& scores, float* peaks, float* totals, const Floats& sums);

  /// Turns the scores into weights, and the weights' gradients into `scale` times those of the scores. With
  /// a mask, a hidden score gets 0, whatever its value holds.
  void (*differentiate)(const Floats& scores, const Floats& grads, const float* peaks, const float* inverse_totals,
                        const float* overlaps, float scale, bool is_masked);

  /// Dropout, by a tile of uniform numbers.
  void (*drop)(const Floats& tile, const Floats& uniform, float probability, float factor);

  void (*scale_columns)(const Floats& tile, const float* factors);
  void (*sum_products)(const Floats& a, const Floats& b, float* sums);
  bool (*is_finite)(const Floats& tile);

  /// `sums += left · weights`, where a weight of 0 gives 0 even with an infinity or a NaN. It is slow.
  void (*add_weighted)(const Floats& left, const Floats& weights, const Floats& sums);
};

const ScoreTileKernels& score_tile_kernels();

}  // namespace spool::cpu
