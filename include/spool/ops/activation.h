#pragma once

#include <cstdint>

#include "spool/ops/elementwise.h"

// Activations beyond `relu`, `tanh` and `sigmoid`. Each is one kernel, and so is its gradient.

#pragma GCC visibility push(default)
namespace spool {

Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor mish(const Tensor& x);
Tensor softplus(const Tensor& x, double beta = 1);
Tensor softsign(const Tensor& x);
Tensor logsigmoid(const Tensor& x);
Tensor hardtanh(const Tensor& x, double min = -1, double max = 1);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

enum class GeluForm : std::uint8_t { exact, tanh };
Tensor gelu(const Tensor& x, GeluForm form = GeluForm::exact);

/// `leaky_relu` with learned slopes: one, or one for each channel of `x` [batch, channels, ...].
Tensor prelu(const Tensor& x, const Tensor& weight);

/// The first half of an axis, times the sigmoid of the second.
Tensor glu(const Tensor& x, int axis = -1);

}  // namespace spool
#pragma GCC visibility pop
