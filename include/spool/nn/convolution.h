#pragma once

#include <cstdint>

#include "spool/nn/module.h"
#include "spool/ops/convolution.h"
#include "spool/ops/rearranging.h"

#pragma GCC visibility push(default)
namespace spool::nn {

struct ConvOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  PadMode padding_mode = PadMode::constant;
};

/// [batch, in, ...] to [batch, out, ...], with `kRank` spatial axes.
template <int kRank>
class Conv : public Hookable {
 public:
  Conv(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel, const ConvOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;  ///< [out, in / groups, kernel...].
  Tensor& bias;    ///< [out], or undefined.

 private:
  Tensor convolve(const Tensor& x) const;

  ConvOptions options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

struct ConvTransposeOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Sizes dilation = 1;
};

template <int kRank>
class ConvTranspose : public Hookable {
 public:
  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel,
                const ConvTransposeOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;  ///< [in, out / groups, kernel...].
  Tensor& bias;    ///< [out], or undefined.

 private:
  ConvTransposeOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

struct SeparableConv2dOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  bool bias = true;  ///< Of the pointwise convolution.
  std::int64_t depth_multiplier = 1;
};

/// A convolution of each channel by itself, then a 1x1 convolution that mixes them.
class SeparableConv2d : public Hookable {
 public:
  SeparableConv2d(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel,
                  const SeparableConv2dOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Conv2d& depthwise;
  Conv2d& pointwise;
};

}  // namespace spool::nn
#pragma GCC visibility pop
