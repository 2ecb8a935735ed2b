// Products of small f32 matrices that are already in cache, for kernels that lay out their own operands and cannot
// afford a library call for each. Highway includes this file once for each instruction set.

#if defined(SPOOL_PANEL_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_PANEL_MATMUL_INL_H
#undef SPOOL_PANEL_MATMUL_INL_H
#else
#define SPOOL_PANEL_MATMUL_INL_H
#endif

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// `out = left · right`, or `+=`, where `right` and `out` are a panel: one, two or four vectors wide.
struct PanelMatmul {
  using S = Simd<float>;
  static constexpr int kMostVectors = S::kLanes == 16 ? 4 : 2;  ///< AVX-512 has twice the registers.
  static constexpr int kMostRows = 6;

  /// The widest panel that divides a multiple of the vector's lanes.
  static int64_t width_for(int64_t columns) { return std::min<int64_t>(columns & -columns, kMostVectors * S::kLanes); }

  void run(int64_t rows, int64_t width) const {
    if (width == kMostVectors * S::kLanes) return run_rows<kMostVectors>(rows);
    width == S::kLanes ? run_rows<1>(rows) : run_rows<2>(rows);
  }

  const float* left;
  int64_t left_row_stride;
  int64_t left_inner_stride;
  const float* right;
  int64_t right_stride;
  float* out;
  int64_t out_stride;
  int64_t inner;
  bool accumulate;

 private:
  template <int kVectors>
  void run_rows(int64_t rows) const {
    int64_t row = 0;
    // Eight rows are better done as two fours than as a six and a two.
    for (; rows - row >= kMostRows && rows - row != 8; row += kMostRows) run_block<kMostRows, kVectors>(row);
    for (; rows - row >= 4; row += 4) run_block<4, kVectors>(row);
    for (; rows - row >= 2; row += 2) run_block<2, kVectors>(row);
    for (; row < rows; ++row) run_block<1, kVectors>(row);
  }

  /// The block's totals stay in registers.
  template <int kRows, int kVectors>
  void run_block(int64_t first_row) const {
    const S::Tag tag;
    float* destination = out + first_row * out_stride;
    const auto at = [&](int index) {
      return destination + index / kVectors * out_stride + index % kVectors * S::kLanes;
    };
    S::Vector totals[kRows * kVectors];
#pragma GCC unroll 24
    for (int index = 0; index < kRows * kVectors; ++index)
      totals[index] = accumulate ? hn::LoadU(tag, at(index)) : hn::Zero(tag);
    const float* column = left + first_row * left_row_stride;
    const float* line = right;
    for (int64_t step = 0; step < inner; ++step, column += left_inner_stride, line += right_stride) {
#pragma GCC unroll 24
      for (int index = 0; index < kRows * kVectors; ++index) {
        totals[index] = hn::MulAdd(S::splat(column[index / kVectors * left_row_stride]),
                                   hn::LoadU(tag, line + index % kVectors * S::kLanes), totals[index]);
      }
    }
#pragma GCC unroll 24
    for (int index = 0; index < kRows * kVectors; ++index) hn::StoreU(totals[index], tag, at(index));
  }
};

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
