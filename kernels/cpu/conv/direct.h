#pragma once

#include "src/runtime/runner.h"

// Convolutions in f32 on Spool's own kernels. The images are dense and channels-last, and so is a weight that is the
// result.

namespace spool::cpu {

/// Without a stride, the gradient for the input is a convolution with the filters flipped, and this window.
inline WindowAxis flipped(const WindowAxis& axis) {
  return {axis.output, axis.input, axis.kernel, 1, axis.extent() - 1 - axis.padding, axis.dilation};
}

// Any convolution, as matmuls whose left-hand matrix is read from the images where they lie.
void convolve_directly(const ir::Convolution& convolution, Runner& runner);
void direct_weight_gradient(const ir::Convolution& convolution, Runner& runner);

/// For one input channel and one output channel in each group.
void convolve_depthwise(const ir::Convolution& convolution, Runner& runner);

}  // namespace spool::cpu
