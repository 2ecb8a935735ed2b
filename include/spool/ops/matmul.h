#pragma once

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// NumPy's matrix product of two floating-point tensors of one dtype: leading axes broadcast, and a vector counts as
/// a row on the left and as a column on the right.
Tensor matmul(const Tensor& left, const Tensor& right);

/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if it is defined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace spool
#pragma GCC visibility pop
