#pragma once

#include "spool/tensor.h"

namespace spool {

/// The logarithms of draws from gamma distributions, in f64. The concentration is a positive number, or an f64 tensor
/// without history that broadcasts to the shape.
Tensor log_gamma_draws(const Operand& concentration, const Shape& shape, Device device);

}  // namespace spool
