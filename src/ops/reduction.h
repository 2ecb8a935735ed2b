#pragma once

#include "spool/ops/reduction.h"

namespace spool {

/// Undoes a broadcast: sums `x` down to a shape that broadcasts to its own.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// The sum of all squares, in one pass and in the arithmetic type. It passes no gradient.
Tensor sum_of_squares(const Tensor& x);

}  // namespace spool
