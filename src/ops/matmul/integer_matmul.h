#pragma once

#include "spool/tensor.h"

namespace spool {

/// Turns sums into the f32 `sums * scale + bias`. Either may be undefined, but the bias needs the scale.
struct Rescaling {
  Tensor scale = {};
  Tensor bias = {};
};

/// `matmul(a - a_zero, b - b_zero)` for integers, exactly, as i32. Each zero point broadcasts against its operand, or
/// is undefined. It is fast for 8 bits, where `b` is a matrix, `a_zero` is one number, and `b_zero` varies by column at
/// most.
Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero,
                      const Rescaling& rescaling = {});

/// `x` is about `(values - zero_point) * scale`.
struct Quantized {
  Tensor values;
  Tensor scale;
  Tensor zero_point;
};

/// Rounds to 256 steps that cover `x` and zero, as u8 with an f32 scale. It passes no gradient.
Quantized quantize_dynamically(const Tensor& x);

}  // namespace spool
