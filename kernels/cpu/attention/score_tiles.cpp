#include "kernels/cpu/attention/score_tiles.h"

#include "kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/score_tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

using S = Simd<float>;
using Vector = S::Vector;

HWY_INLINE Vector load(const float* from) { return S::load(from, S::kLanes, 0); }
HWY_INLINE void store(Vector vector, float* to) { S::store(vector, to, S::kLanes); }
HWY_INLINE Vector hidden() { return S::splat(-S::kInfinity); }

/// What is subtracted from the scores of a query. It is 0 as long as they have all been hidden.
HWY_INLINE Vector shift_for(Vector peak) { return S::choose(peak == hidden(), S::splat(0), peak); }

/// The vectors of some queries in a tile.
struct Column {
  Column(const Floats& tile, int64_t first) : data(tile.data + first), stride(tile.row_stride), rows(tile.rows) {}

  float* operator[](int64_t row) const { return data + row * stride; }

  float* data;
  int64_t stride;
  int64_t rows;
};

void scale_column(const Column& column, Vector factor) {
  for (int64_t row = 0; row < column.rows; ++row) store(load(column[row]) * factor, column[row]);
}

bool note_visible(const Floats& bias, float* seen) {
  bool any = false;
  S::for_each_vector(bias.columns, [&](int64_t first, int count) HWY_ATTR {
    const Column column(bias, first);
    Vector sees = S::splat(0);
    for (int64_t row = 0; row < column.rows; ++row) sees = S::choose(load(column[row]) == hidden(), sees, S::splat(1));
    any = any || S::sum_of_lanes(hn::IfThenElseZero(hn::FirstN(S::Tag(), count), sees)) > 0;
    store(hn::Max(load(seen + first), sees), seen + first);
  });
  return any;
}

void add_bias(const Floats& scores, const Floats& bias) {
  for (int64_t index = 0, count = scores.rows * scores.row_stride; index < count; index += S::kLanes) {
    const Vector added = load(bias.data + index);
    store(S::choose(added == hidden(), added, load(scores.data + index) + added), scores.data + index);
  }
}

void exponentiate(const Floats& scores, float* peaks, float* totals, const Floats& sums) {
  for (int64_t first = 0; first < scores.columns; first += S::kLanes) {
    const Column column(scores, first);
    const Vector old_peak = load(peaks + first);
    // A NaN may be lost here, and comes back with its exponential.
    Vector peak = old_peak;
    for (int64_t row = 0; row < column.rows; ++row) peak = hn::Max(peak, load(column[row]));
    const Vector shift = shift_for(peak);
    Vector total = S::splat(0);
    for (int64_t row = 0; row < column.rows; ++row) {
      const Vector power = S::exp(load(column[row]) - shift);
      store(power, column[row]);
      total = total + power;
    }
    const Vector decay = S::exp(old_peak - shift);
    store(peak, peaks + first);
    store(hn::MulAdd(load(totals + first), decay, total), totals + first);
    if (!hn::AllTrue(S::Tag(), peak == old_peak)) scale_column(Column(sums, first), decay);
  }
}

void differentiate(const Floats& scores, const Floats& grads, const float* peaks, const float* inverse_totals,
                   const float* overlaps, float scale, bool is_masked) {
  for (int64_t first = 0; first < scores.columns; first += S::kLanes) {
    const Column column(scores, first);
    const Column grad_column(grads, first);
    const Vector shift = shift_for(load(peaks + first));
    const Vector inverse = load(inverse_totals + first);
    const Vector overlap = load(overlaps + first);
    for (int64_t row = 0; row < column.rows; ++row) {
      const Vector score = load(column[row]);
      const Vector weight = S::exp(score - shift) * inverse;
      const Vector grad = weight * (load(grad_column[row]) - overlap) * S::splat(scale);
      store(weight, column[row]);
      store(is_masked ? hn::IfThenZeroElse(score == hidden(), grad) : grad, grad_column[row]);
    }
  }
}

void drop(const Floats& tile, const Floats& uniform, float probability, float factor) {
  for (int64_t index = 0, count = tile.rows * tile.row_stride; index < count; index += S::kLanes) {
    const Vector kept = load(tile.data + index) * S::splat(factor);
    store(hn::IfThenZeroElse(load(uniform.data + index) < S::splat(probability), kept), tile.data + index);
  }
}

void scale_columns(const Floats& tile, const float* factors) {
  for (int64_t first = 0; first < tile.columns; first += S::kLanes)
    scale_column(Column(tile, first), load(factors + first));
}

void sum_products(const Floats& a, const Floats& b, float* sums) {
  for (int64_t first = 0; first < a.columns; first += S::kLanes) {
    Vector total = S::splat(0);
    for (int64_t row = 0; row < a.rows; ++row)
      total = hn::MulAdd(load(a.at(row, first)), load(b.at(row, first)), total);
    store(total, sums + first);
  }
}

bool is_finite(const Floats& tile) {
  S::Mask spoiled = hn::FirstN(S::Tag(), 0);
  for (int64_t index = 0, count = tile.rows * tile.row_stride; index < count; index += S::kLanes)
    spoiled = S::either(spoiled, S::is_nan(load(tile.data + index) * S::splat(0)));
  return hn::AllFalse(S::Tag(), spoiled);
}

void add_weighted(const Floats& left, const Floats& weights, const Floats& sums) {
  for (int64_t row = 0; row < sums.rows; ++row) {
    for (int64_t first = 0; first < sums.columns; first += S::kLanes) {
      Vector total = S::splat(0);
      for (int64_t key = 0; key < weights.rows; ++key) {
        const Vector weight = load(weights.at(key, first));
        total = S::choose(weight == S::splat(0), total, hn::MulAdd(S::splat(*left.at(row, key)), weight, total));
      }
      store(load(sums.at(row, first)) + total, sums.at(row, first));
    }
  }
}

}  // namespace

const ScoreTileKernels* select_score_kernels() {
  static constexpr ScoreTileKernels kKernels{note_visible,  add_bias,     exponentiate, differentiate, drop,
                                             scale_columns, sum_products, is_finite,    add_weighted};
  return &kKernels;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(select_score_kernels);

const ScoreTileKernels& score_tile_kernels() { return *HWY_DYNAMIC_DISPATCH(select_score_kernels)(); }

}  // namespace spool::cpu
#endif
