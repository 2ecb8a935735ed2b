#include "src/ops/spatial/convolution.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "src/dispatch/lazy_mode.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/layout/padding.h"
#include "src/ops/spatial/planar_convolution.h"
#include "src/ops/spatial/windows.h"
#include "src/runtime/devices.h"

// Every convolution is brought to one of images with even padding. A signal is an image of one row. In a volume, the
// slices under each window in depth become channels, and the windows join the batch.

namespace spool {
namespace {

/// Leaves only padding that kernels can apply themselves, and returns the rest. The window's input grows by that.
Margins take_uneven_padding(Windows& windows) {
  Margins rest;
  for (int index = 0; WindowAxis& axis : windows.axes()) {
    const bool is_depth = windows.rank == 3 && index == 0;
    const int after = axis.padding + axis.extra_padding;
    // Padding that no window reaches makes no difference.
    const int reached = (axis.output - 1) * axis.stride + axis.extent() - axis.input - axis.padding;
    const bool is_as_even = axis.padding >= std::max(reached, 0) && axis.padding < reached + axis.stride;
    const int kept = is_depth ? 0 : std::max(is_as_even ? axis.padding : std::min(axis.padding, after), 0);
    if (is_depth || !is_as_even) rest.set(index + 2, axis.padding - kept, after - kept);
    axis.input += rest.before[index + 2] + rest.after[index + 2];
    axis.padding = kept;
    axis.extra_padding = 0;
    ++index;
  }
  return rest;
}

/// The slice under each tap of each window.
Tensor depth_taps(const WindowAxis& depth, Device device) {
  const TensorOptions there{.device = device};
  return ((arange(depth.output, there) * depth.stride).unsqueeze(1) + arange(depth.kernel, there) * depth.dilation)
      .flatten();
}

/// [batch, channels, depth, height, width] to [batch * depth, channels, height, width], and back.
Tensor depth_into_batch(const Tensor& x) { return x.transpose(1, 2).flatten(0, 1); }
Tensor depth_from_batch(const Tensor& x, int64_t batch, int64_t depth) {
  return x.reshape({batch, depth, x.size(1), x.size(2), x.size(3)}).transpose(1, 2);
}

Tensor convolve(const Tensor& unpadded, const Tensor& weight, const Tensor& bias, Windows windows, ir::Bounds bounds) {
  const Tensor x = pad(unpadded, take_uneven_padding(windows));
  if (windows.rank == 1)
    return convolve_planes(x.unsqueeze(2), weight.unsqueeze(2), bias, windows.plane(), bounds).squeeze(2);
  if (windows.rank == 2) return convolve_planes(x, weight, bias, windows.plane(), bounds);
  const WindowAxis& depth = windows.all_axes[0];
  const Tensor slices = index_select(x, 2, depth_taps(depth, x.device()))
                            .reshape({x.size(0), x.size(1), depth.output, depth.kernel, x.size(3), x.size(4)});
  const Tensor planes = slices.transpose(1, 2).flatten(2, 3).flatten(0, 1);
  return depth_from_batch(convolve_planes(planes, weight.flatten(1, 2), bias, windows.plane(), bounds), x.size(0),
                          depth.output);
}

Tensor convolve_back(const Tensor& y, const Tensor& weight, Windows windows) {
  Margins cut = take_uneven_padding(windows);
  for (int axis = 0; axis < kMaxRank; ++axis) cut.set(axis, -cut.before[axis], -cut.after[axis]);
  if (windows.rank == 1)
    return pad(convolve_planes_back(y.unsqueeze(2), weight.unsqueeze(2), windows.plane()).squeeze(2), cut);
  if (windows.rank == 2) return pad(convolve_planes_back(y, weight, windows.plane()), cut);
  const WindowAxis& depth = windows.all_axes[0];
  const Tensor planes = convolve_planes_back(depth_into_batch(y), weight.flatten(1, 2), windows.plane());
  const Shape by_tap{y.size(0),    depth.output,   planes.size(1) / depth.kernel,
                     depth.kernel, planes.size(2), planes.size(3)};
  const Tensor slices = planes.reshape(by_tap).transpose(1, 2).flatten(2, 3);
  const Tensor taps = depth_taps(depth, y.device()).reshape({-1, 1, 1}).expand(slices.shape());
  return pad(scatter_sum(slices, 2, taps, depth.input), cut);
}

/// The operands, as a matmul takes them, with the groups checked.
std::array<Tensor, 3> checked_operands(std::string_view op, const std::array<Tensor, 3>& given, int rank,
                                       int64_t groups, bool transposed) {
  const std::array operands{for_matmul(given[0]), for_matmul(given[1]), for_matmul(given[2])};
  const auto& [x, weight, bias] = operands;
  require_spatial_axes(op, x, rank);
  require_floating(op, x);
  require_same_dtype(op, x, weight);
  require_same_dtype(op, x, bias);
  common_device(op, operands);
  if (weight.dim() != x.dim() || weight.numel() == 0 || groups < 1 || weight.size(0) % groups != 0 ||
      x.size(1) != (transposed ? weight.size(0) : weight.size(1) * groups)) {
    fail(op, "the input {} does not fit the weight {} with groups = {}", x.shape(), weight.shape(), groups);
  }
  require_shape(op, "the bias", bias, {transposed ? weight.size(1) * groups : weight.size(0)});
  return operands;
}

}  // namespace

bool can_clamp_convolution(const Tensor& x) {
  return is_inference() && dtype_for_matmul(x) == DType::f32 && runs_where_it_is() &&
         backend_of(x.device()).traits.clamps_convolutions;
}

Tensor convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                   ir::Bounds bounds) {
  const std::string_view op = std::array{"conv1d", "conv2d", "conv3d"}.at(std::clamp(rank, 1, 3) - 1);
  const auto operands = checked_operands(op, {x, weight, bias}, rank, options.groups, false);
  Windows windows =
      slide_windows(op, x, rank, {spatial_sizes(weight), options.stride, options.padding, options.dilation});
  windows.groups = static_cast<int>(options.groups);
  const OriginScope origin(op);
  return composite("convolution", operands, windows,
                   [&] { return convolve(operands[0], operands[1], operands[2], windows, bounds); });
}

Tensor transposed_convolution(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                              const ConvTransposeOptions& options) {
  const std::string_view op =
      std::array{"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}.at(std::clamp(rank, 1, 3) - 1);
  const auto operands = checked_operands(op, {x, weight, bias}, rank, options.groups, true);
  Windows windows = transposed_windows(
      op, x, rank, {spatial_sizes(weight), options.stride, options.padding, options.dilation}, options.output_padding);
  windows.groups = static_cast<int>(options.groups);
  const OriginScope origin(op);
  return composite("transposed_convolution", operands, windows, [&] {
    const Tensor result = convolve_back(operands[0], operands[1], windows);
    return bias.defined() ? result + operands[2].reshape(along_axis(1, x.dim(), bias.numel())) : result;
  });
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution(3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(3, x, weight, bias, options);
}

}  // namespace spool
