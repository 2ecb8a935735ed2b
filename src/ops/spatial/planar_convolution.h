#pragma once

#include "spool/tensor.h"
#include "src/ir/kernels/layers.h"

// Convolution of images with even padding, which is what back ends compute. The arguments have been checked.

namespace spool {

/// `bias` may be undefined.
Tensor convolve_planes(const Tensor& input, const Tensor& weight, const Tensor& bias, const Window& window,
                       ir::Bounds bounds);

/// The transpose: from a tensor like the output, one like the input.
Tensor convolve_planes_back(const Tensor& output, const Tensor& weight, const Window& window);

}  // namespace spool
