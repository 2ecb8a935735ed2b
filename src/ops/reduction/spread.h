#pragma once

#include "spool/tensor.h"
#include "src/ops/attributes.h"

// Sums of powers, which overflow and underflow long before the norms that are their roots.

namespace spool {

/// A sum of squares, from which come the variance, the standard deviation and the Euclidean norm.
struct Spread {
  ReducedAxes reduced;
  bool centers;  ///< Whether the mean is subtracted.
  bool takes_root;
  std::int64_t divisor = 1;  ///< Other than 1 only if it centers.
};

/// In the arithmetic type. It is right wherever that holds the result, even if it does not hold the squares.
Tensor spread(const Tensor& x, const Spread& settings);

/// The same for the p-norm of a tensor with elements, for a finite p.
Tensor p_norm(const Tensor& x, const ReducedAxes& reduced, double p);

/// `x` in the dtype that has the most room for its powers: f64, except in an export, since runtimes lack many of their
/// kernels for that.
Tensor with_room_for_powers(const Tensor& x);

/// The last step of a norm: a root whose gradient at zero is zero.
Tensor root(const Tensor& x, double degree);

}  // namespace spool
