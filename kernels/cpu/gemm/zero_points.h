#pragma once

#include <cstdint>

#include "src/ir/view.h"

namespace spool::cpu {

/// Turns `a · b` into `(a - a_zero) · (b - b_zero)`. Sums that overflow on the way wrap around, and so come out right.
struct ZeroPoints {
  /// For some rows, which are contiguous.
  void subtract(const View& a, const View& out) const;

  std::int32_t a_zero;
  const std::int32_t* b_zero;
  const std::int32_t* column_sums;  ///< Of `b - b_zero`.

  // With these, each sum is then replaced by the float `sum * scale + bias`.
  const float* scale = nullptr;
  const float* bias = nullptr;
};

}  // namespace spool::cpu
