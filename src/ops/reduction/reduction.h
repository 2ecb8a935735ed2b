#pragma once

#include "spool/ops/reduction.h"

namespace spool {

/// The shape of a reduction's result. The axes are resolved.
Shape reduced_shape(const Shape& shape, const Axes& axes, bool keepdim);

/// How many elements go into each result. The axes are resolved.
std::int64_t reduced_count(const Shape& shape, const Axes& axes);

/// Undoes a broadcast: sums `x` down to a shape that broadcasts to its own.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// In one pass, and in the arithmetic type.
Tensor sum_of_squares(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// The same for two tensors of one shape, along a resolved axis, which is kept.
Tensor sum_of_products(const Tensor& a, const Tensor& b, int axis);

}  // namespace spool
