#pragma once

#include "src/dispatch/op.h"

// Argument checks that many shape rules share. Each throws in the name of `op`.

namespace spool {

inline void require_floating(std::string_view op, const Tensor& x) {
  if (!is_floating(x.dtype())) fail(op, "needs a floating-point tensor, but got {}", x.dtype());
}

/// An undefined `b` passes.
inline void require_same_dtype(std::string_view op, const Tensor& a, const Tensor& b) {
  if (b.defined() && a.dtype() != b.dtype()) fail(op, "dtypes differ: {} and {}", a.dtype(), b.dtype());
}

/// An undefined tensor passes.
inline void require_shape(std::string_view op, std::string_view name, const Tensor& x, const Shape& shape) {
  if (x.defined() && x.shape() != shape) fail(op, "{} must have shape {}, but has {}", name, shape, x.shape());
}

inline void require_indices(std::string_view op, std::string_view name, const Tensor& x) {
  if (x.dtype() != DType::i64 && x.dtype() != DType::i32) fail(op, "{} must be i64 or i32, not {}", name, x.dtype());
}

}  // namespace spool
