#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "spool/dtype.h"
#include "src/base/layout.h"
#include "src/ir/formulas.h"

// The SIMD loops from which pointwise programs and reductions are put together. Each works on one tile: a few rows of
// a few elements, small enough to stay in the first-level cache.

namespace spool::cpu {

inline constexpr int kTileBytes = 4096;

struct Extent {
  int64_t rows;
  int64_t columns;
};

/// Where the elements of a tile are. The strides are in elements.
struct Plane {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data) + index * row_stride;
  }
};

/// Cheap formulas that often follow each other, as in a norm or a clamp. In f32, each such pair has a loop of its own.
inline constexpr std::array<std::pair<Formula, Formula>, 5> kFormulaPairs{{{Formula::multiply, Formula::add},
                                                                           {Formula::add, Formula::multiply},
                                                                           {Formula::subtract, Formula::multiply},
                                                                           {Formula::multiply, Formula::multiply},
                                                                           {Formula::maximum, Formula::minimum}}};

/// The kernels for one arithmetic type.
struct TileKernels {
  /// The arguments' column strides are 0 or 1, and the result's is 1.
  using Apply = void (*)(const Plane* arguments, const Plane& result, Extent extent);
  using Move = void (*)(const Plane& from, const Plane& to, Extent extent);

  std::array<Apply, kFormulaCount> apply;

  /// `second(first(a, b), c)`, by the place in `kFormulaPairs`. Null unless the type is f32.
  std::array<Apply, kFormulaPairs.size()> apply_pair;

  /// Conversions to and from the arithmetic type, by dtype, with any strides.
  std::array<Move, 10> load;
  std::array<Move, 10> store;

  /// By Reducer: folds a tile into totals, which are doubles or, for integers, i64. The tile's column
  /// stride is 1, and the totals' 0 or 1.
  std::array<Move, 4> accumulate;
};

const TileKernels& tile_kernels(DType arithmetic);

}  // namespace spool::cpu
