#pragma once

#include "spool/ops/convolution.h"
#include "src/ir/kernels/layers.h"

// For any number of spatial axes from one to three.

namespace spool {

/// Whether a convolution of `x` may be given bounds for its result now.
bool can_clamp_convolution(const Tensor& x);

Tensor convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                   ir::Bounds bounds = {});
Tensor transposed_convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options);

}  // namespace spool
