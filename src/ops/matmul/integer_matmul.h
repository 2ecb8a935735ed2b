#pragma once

#include "spool/tensor.h"

namespace spool {

/// `matmul(a - a_zero, b - b_zero)` for integers, exactly, as i32. Each zero point broadcasts against its operand, or
/// is undefined. It is fast for 8 bits, where `b` is a matrix, `a_zero` is one number, and `b_zero` varies by column at
/// most.
Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero);

}  // namespace spool
