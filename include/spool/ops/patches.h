#pragma once

#include "spool/ops/sizes.h"
#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

struct UnfoldOptions {
  Sizes dilation = 1;
  Padding padding = 0;
  Sizes stride = 1;
};

/// The patches that a convolution would see in `x` [batch, channels, ...], which has one to three spatial axes, as
/// [batch, channels * kernel's elements, patches]. Throws if no patch fits.
Tensor unfold(const Tensor& x, const Sizes& kernel, const UnfoldOptions& options = {});

/// The transpose of that: adds the patches up into [batch, channels, size...]. `size` has a number for each spatial
/// axis. Throws if the patches are not those of such an image.
Tensor fold(const Tensor& patches, const Sizes& size, const Sizes& kernel, const UnfoldOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
