#include "spool/nn/convolution.h"

#include "layers/initial_values.h"
#include "src/ops/layout/copy.h"
#include "src/ops/layout/padding.h"
#include "src/ops/spatial/convolution.h"
#include "src/ops/spatial/windows.h"

namespace spool::nn {
namespace {

/// [leading, other / groups, kernel...], channels-last in memory.
Tensor initial_weight(std::string_view layer, int rank, int64_t leading, int64_t other, const Sizes& kernel,
                      int64_t groups) {
  if (positive(layer, "the channels", leading) % positive(layer, "groups", groups) != 0 ||
      positive(layer, "the channels", other) % groups != 0) {
    fail(layer, "{} groups do not divide {} and {} channels", groups, other, leading);
  }
  Shape shape{leading, other / groups};
  for (const int64_t size : for_each_axis(layer, "the kernel", kernel, rank, 1)) shape.push_back(size);
  Axes order = all_axes(shape.size());
  order.erase(1);
  order.push_back(1);
  return copy_in_order(uniform_for_fan(shape, shape.numel() / leading), order);
}

Tensor initial_bias(bool wanted, int64_t channels, const Tensor& weight) {
  return wanted ? uniform_for_fan({channels}, weight.numel() / weight.size(0)) : Tensor();
}

}  // namespace

template <int kRank>
Conv<kRank>::Conv(int64_t in_channels, int64_t out_channels, const Sizes& kernel, const ConvOptions& options)
    : weight(param("weight", initial_weight(fmt::format("Conv{}d", kRank), kRank, out_channels, in_channels, kernel,
                                            options.groups))),
      bias(param("bias", initial_bias(options.bias, out_channels, weight))),
      options_(options) {
  constructed_from<Conv>(in_channels, out_channels, kernel, options);
}

template <int kRank>
Tensor Conv<kRank>::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) { return convolve(input); });
}

template <int kRank>
Tensor Conv<kRank>::convolve(const Tensor& x) const {
  const auto& [stride, padding, dilation, groups, has_bias, mode] = options_;
  if (mode == PadMode::constant) return convolution(kRank, x, weight, bias, {stride, padding, dilation, groups});
  const Windows windows = slide_windows("Conv", x, kRank, {spatial_sizes(weight), stride, padding, dilation});
  Margins margins{.mode = mode};
  for (int index = 2; const WindowAxis& axis : windows.axes())
    margins.set(index++, axis.padding, axis.padding + axis.extra_padding);
  return convolution(kRank, pad(x, margins), weight, bias, {stride, 0, dilation, groups});
}

template <int kRank>
ConvTranspose<kRank>::ConvTranspose(int64_t in_channels, int64_t out_channels, const Sizes& kernel,
                                    const ConvTransposeOptions& options)
    : weight(param("weight", initial_weight(fmt::format("ConvTranspose{}d", kRank), kRank, in_channels, out_channels,
                                            kernel, options.groups))),
      bias(param("bias", initial_bias(options.bias, out_channels, weight))),
      options_(options) {
  constructed_from<ConvTranspose>(in_channels, out_channels, kernel, options);
}

template <int kRank>
Tensor ConvTranspose<kRank>::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) {
    const auto& [stride, padding, output_padding, groups, has_bias, dilation] = options_;
    return transposed_convolution(kRank, input, weight, bias, {stride, padding, output_padding, groups, dilation});
  });
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

SeparableConv2d::SeparableConv2d(int64_t in_channels, int64_t out_channels, const Sizes& kernel,
                                 const SeparableConv2dOptions& options)
    : depthwise(child("depthwise", Conv2d(in_channels, in_channels * options.depth_multiplier, kernel,
                                          {options.stride, options.padding, options.dilation, in_channels, false}))),
      pointwise(child("pointwise", Conv2d(depthwise.weight.size(0), out_channels, 1, {.bias = options.bias}))) {
  constructed_from<SeparableConv2d>(in_channels, out_channels, kernel, options);
}

Tensor SeparableConv2d::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) { return pointwise(depthwise(input)); });
}

}  // namespace spool::nn
