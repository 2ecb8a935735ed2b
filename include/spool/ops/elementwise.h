#pragma once

#include "spool/tensor.h"

// Operands broadcast as in NumPy, and dtypes promote as in PyTorch. NaN passes through every function. Where a
// function is flat, its gradient is 0, even if the incoming one is infinite or NaN.

#pragma GCC visibility push(default)
namespace spool {

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor round(const Tensor& x);  ///< Ties go to the even integer.
Tensor sign(const Tensor& x);
Tensor relu(const Tensor& x);

// These give f32 for integers.

Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor lgamma(const Tensor& x);   ///< The logarithm of the gamma function's magnitude.
Tensor digamma(const Tensor& x);  ///< The derivative of that.
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor operator/(const Operand& a, const Operand& b);
Tensor atan2(const Operand& y, const Operand& x);
Tensor logaddexp(const Operand& a, const Operand& b);
Tensor lerp(const Operand& start, const Operand& end, const Operand& weight);
Tensor xlogy(const Operand& x, const Operand& y);  ///< `x * log(y)`, and 0 where `x` is.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

/// Integers give integers, which wrap around, and are rounded towards zero where a tensor of exponents is negative. An
/// exponent that is a negative or a real number gives reals.
Tensor pow(const Operand& base, const Operand& exponent);

/// `x` within the bounds. On a bound, the gradient still goes to `x`.
Tensor clamp(const Tensor& x, const Operand& min, const Operand& max);
Tensor clamp_min(const Tensor& x, const Operand& min);
Tensor clamp_max(const Tensor& x, const Operand& max);

/// Python's `//`. An integer divided by zero throws; on CUDA, at the next read.
Tensor floor_divide(const Operand& a, const Operand& b);
/// Python's `%`: the result has the sign of `b`. Throws as `floor_divide` does.
Tensor remainder(const Operand& a, const Operand& b);
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }

/// C's `%`: the result has the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);

// Bit by bit, for integers and booleans.

Tensor operator~(const Tensor& x);
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);

// These give booleans.

Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor logical_not(const Tensor& x);
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself. Throws if a tolerance is negative.
Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options = {});
/// Whether that holds everywhere. Waits for the device.
bool allclose(const Operand& a, const Operand& b, const CloseOptions& options = {});

/// `a` where the boolean condition holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// `x`, with `value` where the boolean mask holds. The mask must broadcast to the shape of `x`.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

/// `x` with a number in place of NaN, and the dtype's largest finite values in place of the infinities.
Tensor nan_to_num(const Tensor& x, double nan = 0);

}  // namespace spool
#pragma GCC visibility pop
