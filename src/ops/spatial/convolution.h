#pragma once

#include "spool/ops/convolution.h"

// For any number of spatial axes from one to three.

namespace spool {

Tensor convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options);
Tensor transposed_convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options);

}  // namespace spool
