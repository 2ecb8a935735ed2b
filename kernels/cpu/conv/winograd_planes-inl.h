// Winograd's transforms, and the memory that they work on. Highway includes this file once for each instruction set.

#if defined(SPOOL_WINOGRAD_PLANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_WINOGRAD_PLANES_INL_H
#undef SPOOL_WINOGRAD_PLANES_INL_H
#else
#define SPOOL_WINOGRAD_PLANES_INL_H
#endif

#include "kernels/cpu/vector-inl.h"
#include "src/base/layout.h"
#include "src/runtime/runner.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// A row of a matrix as terms: `factor * (x[column] + next * x[column + 1])`.
struct RowTerm {
  int column = 0;
  float factor = 0;
  float next = 0;
};

/// Neighbours of one size become a sum or a difference, which other rows share. Zeros are left out, and a factor of 1
/// comes first, so that every multiplication goes with an addition.
template <std::size_t kColumns>
constexpr std::array<RowTerm, kColumns> terms_of(const std::array<float, kColumns>& row) {
  std::array<RowTerm, kColumns> terms{};
  for (int column = 0, count = 0; column < static_cast<int>(kColumns); ++column) {
    if (row[column] == 0) continue;
    const float ratio = column % 2 == 1 && column + 1 < static_cast<int>(kColumns) ? row[column + 1] / row[column] : 0;
    RowTerm& term = terms[count++] = {column, row[column], ratio * ratio == 1 ? ratio : 0};
    if (term.next != 0) ++column;
    if (term.factor == 1) std::swap(term, terms[0]);
  }
  return terms;
}

/// Calls `store(row, value)` with each element of `kMatrix · x`, where `load(column)` gives x.
template <const auto& kMatrix, class Load, class Store>
HWY_INLINE void multiply_by(Load load, Store store) {
  using S = Simd<float>;
  constexpr int kRows = kMatrix.size();
  constexpr int kColumns = kMatrix[0].size();
  static constexpr auto kTerms = [] {
    std::array<std::array<RowTerm, kColumns>, kRows> all;
    for (int row = 0; row < kRows; ++row) all[row] = terms_of(kMatrix[row]);
    return all;
  }();
  S::Vector x[kColumns + 1] = {};
#pragma GCC unroll 6
  for (int column = 0; column < kColumns; ++column) x[column] = load(column);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    S::Vector total = S::splat(0);
#pragma GCC unroll 6
    for (int index = 0; index < kColumns; ++index) {
      const auto [column, factor, next] = kTerms[row][index];
      if (factor == 0) continue;
      const S::Vector value = next == 0 ? x[column] : x[column] + S::splat(next) * x[column + 1];
      total = index > 0 ? total + S::splat(factor) * value : S::splat(factor) * value;
    }
    store(row, total);
  }
}

struct StoreWhole {
  HWY_INLINE void operator()(Simd<float>::Vector value, float* channels, int64_t first) const {
    hn::StoreU(value, Simd<float>::Tag(), channels + first);
  }
};

/// For a result whose channels may end within a vector.
struct StoreClamped {
  HWY_INLINE void operator()(Simd<float>::Vector value, float* channels, int64_t first) const {
    using S = Simd<float>;
    S::store(S::clamped(value, bounds.low, bounds.high), channels + first,
             static_cast<int>(std::min<int64_t>(count - first, S::kLanes)));
  }

  int64_t count;
  ir::Bounds bounds;
};

/// `kMatrix · X · kMatrix'` for each channel, where `source` and `destination` give the address of the channels at a
/// row-major position of X and of the result.
template <const auto& kMatrix, class Source, class Destination, class Store = StoreWhole>
HWY_INLINE void transform(int64_t channels, Source source, Destination destination, Store store = {}) {
  using S = Simd<float>;
  constexpr int kRows = kMatrix.size();
  constexpr int kColumns = kMatrix[0].size();
  for (int64_t channel = 0; channel < channels; channel += S::kLanes) {
    S::Vector halfway[kRows][kColumns];
#pragma GCC unroll 6
    for (int column = 0; column < kColumns; ++column) {
      multiply_by<kMatrix>([&](int row)
                               HWY_ATTR { return hn::LoadU(S::Tag(), source(row * kColumns + column) + channel); },
                           [&](int row, S::Vector value) HWY_ATTR { halfway[row][column] = value; });
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      multiply_by<kMatrix>([&](int column) HWY_ATTR { return halfway[row][column]; },
                           [&](int column, S::Vector value)
                               HWY_ATTR { store(value, destination(row * kRows + column), channel); });
    }
  }
}

/// A matrix for each plane. Rows and planes are an odd number of cache lines apart, to spread them over the cache.
class Planes {
 public:
  /// Without memory, which `place` then gives.
  Planes(int count, int64_t rows, int64_t columns, bool pad_rows = true)
      : row_stride(pad_rows ? (columns / kLine | 1) * kLine : columns),
        plane_stride_((ceil_div(rows * row_stride, kLine) | 1) * kLine),
        bytes_(count * plane_stride_ * sizeof(float)) {}

  Planes(Runner& runner, int count, int64_t rows, int64_t columns, bool pad_rows = true)
      : Planes(count, rows, columns, pad_rows) {
    place(runner.allocate(bytes_));
  }

  std::size_t bytes() const { return bytes_; }
  void place(std::byte* memory) { values_ = reinterpret_cast<float*>(memory); }

  float* at(int plane, int64_t row) const { return values_ + plane * plane_stride_ + row * row_stride; }

  /// The address of one row, by plane.
  auto row(int64_t index) const {
    return [first = at(0, index), stride = plane_stride_](int plane) { return first + plane * stride; };
  }

  int64_t row_stride;

 private:
  static constexpr int64_t kLine = 16;  ///< Floats in a cache line.

  int64_t plane_stride_;
  std::size_t bytes_;
  float* values_ = nullptr;
};

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
