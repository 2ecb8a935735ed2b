#pragma once

#include "spool/tensor.h"

// Operands broadcast as in NumPy, and dtypes promote as in PyTorch. NaN passes through every function.

#pragma GCC visibility push(default)
namespace spool {

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor relu(const Tensor& x);

// These give f32 for integers.

Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor operator/(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

/// Python's `//`. An integer divided by zero throws; on CUDA, at the next read.
Tensor floor_divide(const Operand& a, const Operand& b);
/// Python's `%`: the result has the sign of `b`. Throws as `floor_divide` does.
Tensor remainder(const Operand& a, const Operand& b);

// Comparisons give booleans.

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

/// `a` where the boolean condition holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

}  // namespace spool
#pragma GCC visibility pop
