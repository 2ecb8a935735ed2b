#pragma once

// What a thread keeps for a reduction. It calls `add` for its elements, and then `close`, after which `total` can be
// merged with those of other threads. If the innermost loop is reduced (`kAlongRows`), all lanes go into one result.

#include "kernels/cuda/device/lanes.cuh"
#include "src/ir/reducer.h"

namespace spool::cuda {

template <class Program, Reducer kReducer, unsigned long long kIdentityBits>
struct Fold {
  using T = typename Program::T;
  using Values = Lanes<T, Program::kWidth>;
  static constexpr int kResults = Program::kAlongRows ? 1 : Program::kWidth;
  using Partial = Lanes<T, kResults>;

  static Partial empty() { return in_all_lanes<kResults>(bits_as<T>(kIdentityBits)); }

  static __forceinline__ void merge(Partial& into, const Partial& other) {
#pragma unroll
    for (int lane = 0; lane < kResults; ++lane) into[lane] = folded(kReducer, into[lane], other[lane]);
  }

  __forceinline__ void add(Values values) {
#pragma unroll
    for (int lane = kResults; lane < Program::kWidth; ++lane) values[0] = folded(kReducer, values[0], values[lane]);
#pragma unroll
    for (int lane = 0; lane < kResults; ++lane) total[lane] = folded(kReducer, total[lane], values[lane]);
  }

  void close() {}

  __forceinline__ Values result(const Values& scale) const {
    Values values;
#pragma unroll
    for (int lane = 0; lane < Program::kWidth; ++lane) values[lane] = total[lane % kResults] * scale[lane];
    return values;
  }

  Partial total = empty();
};

/// The sum of (x - c)² for a c that is given only afterwards, in one pass. Sums of x and x² would cancel when the mean
/// is large. So a thread sums the distances from its own first element, which is never far out of its range, and
/// partials are merged as means and squares about those (Chan, Golub and LeVeque, 1979).
template <class Program>
struct SquaredDeviations {
  using T = typename Program::T;
  using Values = Lanes<T, Program::kWidth>;
  static constexpr int kResults = Program::kAlongRows ? 1 : Program::kWidth;

  // The means, the squares, and the count.
  using Partial = Lanes<T, 2 * kResults + 1>;
  static constexpr int kSquares = kResults;
  static constexpr int kCount = 2 * kResults;

  static Partial empty() { return {}; }

  static __forceinline__ void merge(Partial& into, const Partial& other) {
    if (other[kCount] == 0) return;
    const T share = other[kCount] / (into[kCount] + other[kCount]);
#pragma unroll
    for (int lane = 0; lane < kResults; ++lane) {
      const T gap = other[lane] - into[lane];
      into[lane] += gap * share;
      into[kSquares + lane] += other[kSquares + lane] + gap * (into[kCount] * share) * gap;
    }
    into[kCount] += other[kCount];
  }

  __forceinline__ void add(const Values& values) {
#pragma unroll
    for (int lane = 0; lane < Program::kWidth; ++lane) {
      if (count == 0 && lane < kResults) total[lane] = values[lane];
      const T distance = values[lane] - total[lane % kResults];
      distances[lane % kResults] += distance;
      total[kSquares + lane % kResults] += distance * distance;
    }
    ++count;
  }

  __forceinline__ void close() {
    if (count == 0) return;
    total[kCount] = static_cast<T>(count) * (Program::kWidth / kResults);
    const T share = 1 / total[kCount];
#pragma unroll
    for (int lane = 0; lane < kResults; ++lane) {
      const T offset = distances[lane] * share;
      T& squares = total[kSquares + lane];
      total[lane] += offset;
      // Squares that have overflowed stay infinite.
      if (squares < 2 * squares) squares = fmax(squares - distances[lane] * offset, T(0));
    }
  }

  __forceinline__ Values result(const Values& scale, const Values& center) const {
    Values values;
#pragma unroll
    for (int lane = 0; lane < Program::kWidth; ++lane) {
      const T gap = total[lane % kResults] - center[lane];
      values[lane] = (total[kSquares + lane % kResults] + total[kCount] * gap * gap) * scale[lane];
    }
    return values;
  }

  Partial total = empty();  ///< Until it is closed, the first elements stand for the means.
  Lanes<T, kResults> distances = {};
  typename Program::Index count = 0;
};

}  // namespace spool::cuda
