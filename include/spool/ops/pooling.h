#pragma once

#include "spool/ops/sizes.h"
#include "spool/tensor.h"

// Pooling takes integers too, and then rounds an average towards zero.

#pragma GCC visibility push(default)
namespace spool {

struct MaxPoolOptions {
  Sizes stride = {};    ///< By default the kernel's size.
  Padding padding = 0;  ///< Every window must hold some of the data.
  Sizes dilation = 1;
  bool ceil_mode = false;  ///< Keep a last window that overhangs the padding, if it starts inside the data.
};

/// The maximum of each window, or NaN if it holds one. The first maximum gets the gradient.
Tensor max_pool1d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  Sizes stride = {};
  Padding padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Whether padding counts towards the divisor.
  Sizes dilation = 1;
};

Tensor avg_pool1d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options = {});

struct LpPoolOptions {
  double p = 2;
  Sizes stride = {};
  Padding padding = 0;
  Sizes dilation = 1;
  bool ceil_mode = false;
};

/// The p-norm of the elements in each window.
Tensor lp_pool1d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options = {});
Tensor lp_pool2d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options = {});
Tensor lp_pool3d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options = {});

// These pool over the windows that give the output the size asked for.

Tensor adaptive_avg_pool1d(const Tensor& x, const Sizes& size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Sizes& size);
Tensor adaptive_max_pool1d(const Tensor& x, const Sizes& size);
Tensor adaptive_max_pool2d(const Tensor& x, const Sizes& size);
Tensor adaptive_max_pool3d(const Tensor& x, const Sizes& size);

}  // namespace spool
#pragma GCC visibility pop
