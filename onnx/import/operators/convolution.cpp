#include <algorithm>

#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/autocast.h"
#include "spool/ops/creation.h"
#include "spool/ops/patches.h"
#include "spool/ops/reduction.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/layout/padding.h"
#include "src/ops/matmul/integer_matmul.h"
#include "src/ops/spatial/convolution.h"
#include "src/ops/spatial/pooling.h"
#include "src/ops/spatial/windows.h"

// Convolution and pooling.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

enum class AutoPad : std::uint8_t { none, same_upper, same_lower, valid };

AutoPad auto_pad(Call node) {
  return static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
}

Sizes sizes_of(Call node, std::string_view name, int rank, int64_t otherwise) {
  return for_each_axis(node.type, name, Sizes(node.integers(name, {otherwise})), rank, otherwise);
}

Padding explicit_padding(Call node, int rank) {
  const Integers pads = node.integers("pads", Integers(2 * rank));
  require(std::ssize(pads) == 2 * rank, "{} pads do not fit {} spatial axes", pads.size(), rank);
  const auto half = [&](int first) {
    return for_each_axis(node.type, "pads", Sizes(std::span(pads).subspan(first, rank)), rank, 0);
  };
  return Padding::uneven(half(0), half(rank));
}

/// The node's window over `x`, with its padding spelled out.
WindowSettings window_of(Call node, const Tensor& x, const Sizes& kernel) {
  const int rank = x.dim() - 2;
  require_spatial_axes(node.type, x, rank);
  const AutoPad automatic = auto_pad(node);
  // With automatic padding, the specification's sizes are the same in both rounding modes.
  WindowSettings settings{kernel, sizes_of(node, "strides", rank, 1), 0, sizes_of(node, "dilations", rank, 1),
                          automatic == AutoPad::none && node.flag("ceil_mode")};
  if (automatic == AutoPad::none) settings.padding = explicit_padding(node, rank);
  if (automatic == AutoPad::none || automatic == AutoPad::valid) return settings;
  settings.padding = Padding::same();
  const Windows windows = slide_windows(node.type, x, rank, settings);
  for (const WindowAxis& axis : windows.axes()) {
    settings.padding.before.push_back(axis.padding);
    settings.padding.after.push_back(axis.padding + axis.extra_padding);
  }
  if (automatic == AutoPad::same_lower) std::swap(settings.padding.before, settings.padding.after);
  return settings;
}

Sizes kernel_of(Call node, const Tensor& weight) {
  const Sizes kernel = spatial_sizes(weight);
  require(!node.has("kernel_shape") || std::ranges::equal(node.get<Integers>("kernel_shape"), kernel),
          "kernel_shape does not fit the weight {}", weight.shape());
  return kernel;
}

/// The values under each window of images, as [batch, height, width, taps * channels]. The padding holds `fill`.
Tensor patches_of(Call node, const Tensor& x, const Operand& fill, const Sizes& kernel) {
  const auto [height, width, groups, unused] = slide_windows(node.type, x, 2, window_of(node, x, kernel)).plane();
  Margins margins;
  margins.set(1, height.padding, height.padding + height.extra_padding);
  margins.set(2, width.padding, width.padding + width.extra_padding);
  const Tensor padded = pad(x.permute({0, 2, 3, 1}), margins, fill).contiguous();
  const Strides& step = padded.strides();
  return alias(padded, {x.size(0), height.output, width.output, height.kernel, width.kernel, x.size(1)},
               {step[0], height.stride * step[1], width.stride * step[2], height.dilation * step[1],
                width.dilation * step[2], step[3]})
      .flatten(3);
}

Tensor transposed(Call node) {
  const Tensor x = node[0];
  const int rank = x.dim() - 2;
  require_spatial_axes(node.type, x, rank);
  const Sizes kernel = for_each_axis(node.type, "the kernel", kernel_of(node, node[1]), rank, 1);
  const Sizes strides = sizes_of(node, "strides", rank, 1);
  const Sizes dilations = sizes_of(node, "dilations", rank, 1);
  const Sizes added = sizes_of(node, "output_padding", rank, 0);
  const AutoPad automatic = auto_pad(node);
  const Integers wanted = node.integers("output_shape", {});
  require(wanted.empty() || std::ssize(wanted) >= rank, "output_shape has too few sizes");

  Padding padding = explicit_padding(node, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || automatic == AutoPad::same_upper || automatic == AutoPad::same_lower) {
      const int64_t size = wanted.empty() ? x.size(axis + 2) * strides[axis]
                                          : std::clamp<int64_t>(wanted.end()[axis - rank], 0, INT32_MAX);
      const int64_t total =
          strides[axis] * (x.size(axis + 2) - 1) + added[axis] + (kernel[axis] - 1) * dilations[axis] + 1 - size;
      padding.before[axis] = std::max<int64_t>(automatic == AutoPad::same_upper ? total / 2 : total - total / 2, 0);
      padding.after[axis] = total - padding.before[axis];
    }
    padding.after[axis] -= added[axis];
  }
  return transposed_convolution(rank, x, node[1], node.optional(2),
                                {strides, padding, 0, node.integer("group", 1), dilations});
}

WindowSettings pooling_window(Call node) { return window_of(node, node[0], Sizes(node.get<Integers>("kernel_shape"))); }

/// Where each plane of an image starts, if all of them are counted in order.
Tensor plane_starts(const Tensor& x) {
  Shape planes = along_axis(1, x.dim(), x.size(1));
  planes[0] = x.size(0);
  return arange(planes.numel(), {.device = x.device()}).reshape(planes) * Shape(spatial_sizes(x)).numel();
}

Tensors maxima(Call node) {
  const Tensor x = node[0];
  const auto [kernel, stride, padding, dilation, ceil_mode] = pooling_window(node);
  const MaxPoolOptions options{stride, padding, dilation, ceil_mode};
  const Tensor values = max_pool(x.dim() - 2, x, kernel, options);
  if (!node.wants(1)) return {values};
  Tensor positions = max_pool_positions(x.dim() - 2, x, kernel, options);
  if (node.flag("storage_order")) {
    Shape backwards(spatial_sizes(x));
    Axes order = all_axes(backwards.size());
    std::ranges::reverse(backwards);
    std::ranges::reverse(order);
    positions = take(arange(backwards.numel(), {.device = node.device}).reshape(backwards).permute(order).flatten(), 0,
                     positions);
  }
  return {values, positions + plane_starts(x)};
}

Tensor averages(Call node) {
  const auto [kernel, stride, padding, dilation, ceil_mode] = pooling_window(node);
  return avg_pool(stride.size(), node[0], kernel,
                  {stride, padding, ceil_mode, node.flag("count_include_pad"), dilation});
}

Tensor norms(Call node) {
  const auto [kernel, stride, padding, dilation, ceil_mode] = pooling_window(node);
  return lp_pool(stride.size(), node[0], kernel,
                 {static_cast<double>(node.integer("p", 2)), stride, padding, dilation, ceil_mode});
}

Tensor global_pool(Call node) {
  const Tensor x = node[0];
  const Axes axes = axes_from(2, x.dim());
  if (node.type == "GlobalAveragePool") return mean(x, axes, {.keepdim = true});
  return node.type == "GlobalMaxPool" ? max(x, axes, {.keepdim = true})
                                      : norm(x, axes, {static_cast<double>(node.integer("p", 2)), true});
}

/// The positions count within the shape that pooling would have started from. A larger output is padded at its ends.
Tensor unpool(Call node) {
  const Tensor x = node[0];
  const int rank = x.dim() - 2;
  require_spatial_axes(node.type, x, rank);
  const Windows windows = transposed_windows(
      node.type, x, rank,
      {Sizes(node.get<Integers>("kernel_shape")), sizes_of(node, "strides", rank, 1), explicit_padding(node, rank)}, 0);
  Shape shape{x.size(0), x.size(1)};
  for (const WindowAxis& axis : windows.axes()) shape.push_back(axis.input);
  const Tensor spread =
      scatter(zeros(shape, {x.dtype(), node.device}).flatten(), 0, node[1].flatten(), x.flatten()).reshape(shape);
  const Shape wanted = node.has(2) ? Shape(node.integers(2)) : shape;
  require(wanted.size() == shape.size(), "output_shape {} does not fit {}", wanted, x.shape());
  Margins margins;
  for (int axis = 0; axis < shape.size(); ++axis)
    margins.set(axis, 0, std::max<int64_t>(wanted[axis], -1) - shape[axis]);
  return pad(spread, margins);
}

Tensor blocks_to_image(Call node) {
  const Sizes image(node.integers(1));
  const int rank = image.size();
  return fold(node[0], image, node.integers(2),
              {sizes_of(node, "dilations", rank, 1), explicit_padding(node, rank), sizes_of(node, "strides", rank, 1)});
}

}  // namespace

Tensor convolve(Call node, const Tensor& x, const Tensor& weight, const Tensor& bias, ir::Bounds bounds) {
  const WindowSettings window = window_of(node, x, kernel_of(node, weight));
  return convolution(x.dim() - 2, x, weight, bias,
                     {window.stride, window.padding, window.dilation, node.integer("group", 1)}, bounds);
}

Tensor convolve_integers(Call node, const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                         const Tensor& weight_zero) {
  const bool is_plain = x.dim() == 4 && weight.dim() == 4 && node.integer("group", 1) == 1 &&
                        x.size(1) == weight.size(1) && x.numel() > 0 && (!x_zero.defined() || x_zero.dim() == 0);
  if (is_plain && runs_where_it_is()) {
    const Tensor filters = node.derived_weights.get(
        {&weight, 1}, [&]() -> Tensors { return {weight.permute({0, 2, 3, 1}).flatten(1).clone()}; })[0];
    const Tensor patches =
        patches_of(node, x, x_zero.defined() ? Operand(x_zero) : Operand(0), kernel_of(node, weight));
    return integer_matmul(patches, x_zero, filters.transpose(0, 1),
                          weight_zero.defined() ? weight_zero.flatten() : weight_zero)
        .permute({0, 3, 1, 2});
  }
  // With one input for each output, f32 holds the sums of a usual window exactly, and Winograd's method is not used.
  const DType exact = weight.size(1) == 1 && Shape(spatial_sizes(weight)).numel() <= 256 ? DType::f32 : DType::f64;
  const auto less = [&](const Tensor& values, const Tensor& zero) {
    return zero.defined() ? values.to(exact) - zero : values.to(exact);
  };
  const Autocast unrounded(DType::f32);
  return convolve(node, less(x, x_zero), less(weight, weight_zero), {}).to(DType::i32);
}

Importers convolution_importers() {
  return {
      {"Conv",
       {"auto_pad dilations group kernel_shape pads strides",
        [](Call node) { return convolve(node, node[0], node[1], node.optional(2)); }}},
      {"ConvTranspose", {"auto_pad dilations group kernel_shape output_padding output_shape pads strides", transposed}},
      {"MaxPool", {"auto_pad ceil_mode dilations kernel_shape pads storage_order strides", maxima}},
      {"AveragePool", {"auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", averages}},
      {"LpPool", {"auto_pad ceil_mode dilations kernel_shape p pads strides", norms}},
      {"GlobalAveragePool", {"", global_pool}},
      {"GlobalMaxPool", {"", global_pool}},
      {"GlobalLpPool", {"p", global_pool}},
      {"MaxUnpool", {"kernel_shape pads strides", unpool}},
      {"Col2Im", {"dilations pads strides", blocks_to_image}},
  };
}

}  // namespace spool::onnx::imported
