#include "kernels/cpu/gemm/panel.h"

#include <array>
#include <utility>

#include "kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/panel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

using S = Simd<float>;
constexpr int kLanes = S::kLanes;
constexpr int kCacheLine = 16;  ///< In floats.
constexpr int kMostVectors = S::kRegisters / 8;

constexpr int most_rows(int vectors) { return vectors == kMostVectors ? 6 : 8; }

/// Each block of rows fetches a cache line for each row of the panel. Those that have none left go over the panel
/// itself.
HWY_INLINE const float* share_of_upcoming(const PanelMatmul& job, int64_t block) {
  if (job.upcoming == nullptr || block * kCacheLine >= job.right_stride) return job.right;
  return job.upcoming + block * kCacheLine * job.left.columns * std::max<int64_t>(std::ssize(job.segments), 1);
}

/// The totals of a block stay in registers.
template <int kRows, int kVectors>
void multiply_block(const PanelMatmul& job, int64_t first_row) {
  const float* rows[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row)
    rows[row] = job.left.data +
                (job.left_rows != nullptr ? job.left_rows[first_row + row] : (first_row + row) * job.left.row_stride);

  S::Vector totals[kRows * kVectors];
#pragma GCC unroll 24
  for (S::Vector& total : totals) total = S::splat(0);

  static constexpr int64_t kOnlySegment = 0;
  const int64_t left_step = job.left.column_stride;
  const int64_t right_step = job.right_stride;
  const float* line = job.right;
  const float* ahead = share_of_upcoming(job, first_row / most_rows(kVectors));
  for (const int64_t segment : job.segments.empty() ? std::span(&kOnlySegment, 1) : job.segments) {
    const float* const end = line + job.left.columns * right_step;
    for (int64_t offset = segment; line != end; offset += left_step, line += right_step, ahead += kCacheLine) {
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 24
      for (int index = 0; index < kRows * kVectors; ++index) {
        totals[index] = hn::MulAdd(S::splat(rows[index / kVectors][offset]),
                                   hn::LoadU(S::Tag(), line + index % kVectors * kLanes), totals[index]);
      }
    }
  }

  const int last_count = static_cast<int>(job.columns) - (kVectors - 1) * kLanes;
  const bool accumulates = job.accumulates;
  const float* const bias = job.bias;
  const auto [low, high] = job.bounds;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    float* out =
        job.out + (job.out_rows != nullptr ? job.out_rows[first_row + row] : (first_row + row) * job.out_stride);
    const float* addend = accumulates ? out : bias;
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      const int count = vector + 1 < kVectors ? kLanes : last_count;
      S::Vector total = totals[row * kVectors + vector];
      if (addend != nullptr) total = total + S::load(addend + vector * kLanes, count, 0);
      S::store(S::clamped(total, low, high), out + vector * kLanes, count);
    }
  }
}

template <int kVectors>
void multiply_all(const PanelMatmul& job) {
  constexpr int kMost = most_rows(kVectors);
  static constexpr auto kBlocks = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{multiply_block<kIndex + 1, kVectors>...};
  }(std::make_integer_sequence<int, kMost>());

  // The last two blocks share their rows, since one of a row or two would wait for its own results.
  const int64_t rows = job.left.rows;
  int64_t row = 0;
  for (; rows - row >= 2 * kMost; row += kMost) multiply_block<kMost, kVectors>(job, row);
  if (const int64_t half = (rows - row) / 2; rows - row > kMost) {
    kBlocks[half - 1](job, row);
    row += half;
  }
  if (row < rows) kBlocks[rows - row - 1](job, row);
}

/// `kMany` rows of the left matrix with `kFew` of the right one.
template <int kMany, int kFew>
HWY_INLINE void multiply_some_rows(const Floats& left, const Floats& right, const Floats& out, int64_t row,
                                   int64_t column) {
  S::Vector totals[kMany * kFew];
#pragma GCC unroll 8
  for (S::Vector& total : totals) total = S::splat(0);
  S::for_each_vector(left.columns, [&](int64_t position, int count) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int index = 0; index < kMany * kFew; ++index) {
      totals[index] = hn::MulAdd(S::load(left.data + (row + index / kFew) * left.row_stride + position, count, 0),
                                 S::load(right.data + (column + index % kFew) * right.row_stride + position, count, 0),
                                 totals[index]);
    }
  });
#pragma GCC unroll 8
  for (int index = 0; index < kMany * kFew; ++index)
    *out.at(row + index / kFew, column + index % kFew) = S::sum_of_lanes(totals[index]);
}

template <int kMany>
HWY_INLINE void multiply_by_all_rows(const Floats& left, const Floats& right, const Floats& out, int64_t row) {
  int64_t column = 0;
  for (; column + 2 <= right.rows; column += 2) multiply_some_rows<kMany, 2>(left, right, out, row, column);
  if (column < right.rows) multiply_some_rows<kMany, 1>(left, right, out, row, column);
}

void pack_columns(const Floats& from, float* to, int64_t to_stride) {
  for (int64_t column = 0; column < from.columns; column += kLanes) {
    const int columns = static_cast<int>(std::min<int64_t>(from.columns - column, kLanes));
    S::for_each_vector(from.rows, [&](int64_t row, int rows) HWY_ATTR __attribute__((always_inline)) {
      S::transpose(from.at(row, column), from.column_stride, columns, rows, to + row * to_stride + column, to_stride,
                   kLanes);
    });
  }
}

}  // namespace

int64_t lanes_kernel() { return kLanes; }
int64_t width_kernel() { return int64_t{kMostVectors} * kLanes; }

void multiply_kernel(const PanelMatmul& job) {
  static constexpr auto kByVectors = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{multiply_all<kIndex + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());
  kByVectors[(job.columns - 1) / kLanes](job);
}

void pack_kernel(const Floats& given, float* to, int64_t to_stride) {
  const Floats from = given;  // A copy, since the stores could alias the original.
  if (from.column_stride > 1 && from.row_stride == 1) return pack_columns(from, to, to_stride);
  for (int64_t row = 0; row < from.rows; ++row, to += to_stride) {
    const float* source = from.at(row, 0);
    if (from.column_stride == 1) {
      S::for_each_vector(from.columns, [&](int64_t column, int count) HWY_ATTR __attribute__((always_inline)) {
        S::store(S::load(source + column, count, 0), to + column, kLanes);
      });
    } else if (from.column_stride == 0) {
      S::for_each_vector(from.columns, [&](int64_t column, int count) HWY_ATTR __attribute__((always_inline)) {
        S::store(hn::IfThenElseZero(hn::FirstN(S::Tag(), count), S::splat(*source)), to + column, kLanes);
      });
    } else {
      S::store(S::splat(0), to + (from.columns - 1) / kLanes * kLanes, kLanes);
      for (int64_t column = 0; column < from.columns; ++column) to[column] = source[column * from.column_stride];
    }
  }
}

void rows_kernel(const Floats& left, const Floats& right, const Floats& out) {
  int64_t row = 0;
  for (; row + 4 <= left.rows; row += 4) multiply_by_all_rows<4>(left, right, out, row);
  for (; row < left.rows; ++row) multiply_by_all_rows<1>(left, right, out, row);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(lanes_kernel);
HWY_EXPORT(width_kernel);
HWY_EXPORT(multiply_kernel);
HWY_EXPORT(pack_kernel);
HWY_EXPORT(rows_kernel);

int64_t vector_lanes() {
  static const int64_t lanes = HWY_DYNAMIC_DISPATCH(lanes_kernel)();
  return lanes;
}

int64_t panel_width() {
  static const int64_t width = HWY_DYNAMIC_DISPATCH(width_kernel)();
  return width;
}

void PanelMatmul::run() const { HWY_DYNAMIC_DISPATCH(multiply_kernel)(*this); }
void pack_rows(const Floats& from, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(pack_kernel)(from, to, to_stride);
}
void multiply_rows(const Floats& left, const Floats& right, const Floats& out) {
  HWY_DYNAMIC_DISPATCH(rows_kernel)(left, right, out);
}

}  // namespace spool::cpu
#endif
