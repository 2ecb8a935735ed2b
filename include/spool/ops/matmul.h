#pragma once

#include <string_view>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// NumPy's matrix product of two floating-point tensors of one dtype: leading axes broadcast, and a vector counts as
/// a row on the left and as a column on the right.
Tensor matmul(const Tensor& left, const Tensor& right);

/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if it is defined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// NumPy's `einsum`, such as `einsum("bij,bjk->bik", {a, b})`. The operands are contracted from left to right.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace spool
#pragma GCC visibility pop
