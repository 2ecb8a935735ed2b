#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "spool/models.h"
#include "spool/nn/init.h"
#include "spool/nn/pooling.h"
#include "spool/ops/joining.h"

// Pieces that several models share.

namespace spool::models {

using nn::Sequential;
using std::int64_t;

/// A convolution with He's initialization for the fan-out.
inline nn::Conv2d he_conv(int64_t inputs, int64_t outputs, const Sizes& kernel, const nn::ConvOptions& options) {
  nn::Conv2d layer(inputs, outputs, kernel, options);
  nn::init::kaiming_normal_(layer.weight, {.mode = options.groups > 1 ? nn::init::Fan::in : nn::init::Fan::out});
  if (options.bias) layer.bias.fill_(0);
  return layer;
}

/// One for a batch norm to follow: without a bias, and keeping the resolution but for its stride.
inline nn::Conv2d bare_conv(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return he_conv(inputs, outputs, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false});
}

inline nn::Linear narrow_linear(int64_t inputs, int64_t outputs) {
  nn::Linear layer(inputs, outputs);
  nn::init::normal_(layer.weight, 0, 0.01);
  layer.bias.fill_(0);
  return layer;
}

/// Images to the mean of each channel, [batch, channels].
inline Tensor global_mean(const Tensor& x) { return adaptive_avg_pool2d(x, 1).flatten(1); }

/// Layers in order, plus their input.
struct Residual : Sequential {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `append` calls a layer by its own type.
  Tensor operator()(const Tensor& x) { return x + Sequential::operator()(x); }
};

}  // namespace spool::models
