#pragma once

#include "spool/nn/layers.h"
#include "spool/ops/pooling.h"

#pragma GCC visibility push(default)
namespace spool::nn {

template <class Options, auto kFunction>
class Pool : public Hookable {
 public:
  explicit Pool(const Sizes& kernel, const Options& options = {}) : kernel_(kernel), options_(options) {
    constructed_from<Pool>(kernel, options);
  }
  Tensor operator()(const Tensor& x) const {
    return with_hooks(x, [this](const Tensor& input) { return kFunction(input, kernel_, options_); });
  }

 private:
  Sizes kernel_;
  Options options_;
};

using MaxPool1d = Pool<MaxPoolOptions, max_pool1d>;
using MaxPool2d = Pool<MaxPoolOptions, max_pool2d>;
using MaxPool3d = Pool<MaxPoolOptions, max_pool3d>;
using AvgPool1d = Pool<AvgPoolOptions, avg_pool1d>;
using AvgPool2d = Pool<AvgPoolOptions, avg_pool2d>;
using AvgPool3d = Pool<AvgPoolOptions, avg_pool3d>;
using LPPool1d = Pool<LpPoolOptions, lp_pool1d>;
using LPPool2d = Pool<LpPoolOptions, lp_pool2d>;
using LPPool3d = Pool<LpPoolOptions, lp_pool3d>;

// These take the output's size.

using AdaptiveAvgPool1d = WithSetting<Sizes, adaptive_avg_pool1d>;
using AdaptiveAvgPool2d = WithSetting<Sizes, adaptive_avg_pool2d>;
using AdaptiveAvgPool3d = WithSetting<Sizes, adaptive_avg_pool3d>;
using AdaptiveMaxPool1d = WithSetting<Sizes, adaptive_max_pool1d>;
using AdaptiveMaxPool2d = WithSetting<Sizes, adaptive_max_pool2d>;
using AdaptiveMaxPool3d = WithSetting<Sizes, adaptive_max_pool3d>;

}  // namespace spool::nn
#pragma GCC visibility pop
