#pragma once

#include <cstdint>

#include "spool/ops/sizes.h"
#include "spool/tensor.h"

// Convolution and pooling lay their results out channels-last in memory, which later ops keep; only `strides()` shows
// it.

#pragma GCC visibility push(default)
namespace spool {

struct ConvOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
};

/// Cross-correlates `x` with `weight` [out, in / groups, kernel...], and adds `bias` [out] if it is defined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

struct ConvTransposeOptions {
  Sizes stride = 1;
  Padding padding = 0;       ///< What is cut from the output. With `same`, its size is the input's times the stride.
  Sizes output_padding = 0;  ///< What is added at its end; less than the stride or the dilation.
  std::int64_t groups = 1;
  Sizes dilation = 1;
};

/// The transpose of a convolution with `weight` [in, out / groups, kernel...], plus `bias` [out] if it is defined.
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
