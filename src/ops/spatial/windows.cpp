#include "src/ops/spatial/windows.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/base/layout.h"

namespace spool {
namespace {

// Kernels index one image plane with 32 bits.
constexpr int64_t kLargest = int64_t{1} << 29;

int in_range(std::string_view op, std::string_view name, int64_t value, int64_t least) {
  if (value < least || value > kLargest) fail(op, "{} must be from {} to {}, but is {}", name, least, kLargest, value);
  return static_cast<int>(value);
}

/// Everything but the sizes, and the padding if that is "same".
Windows from_settings(std::string_view op, int rank, const WindowSettings& settings, int64_t least_padding) {
  Windows windows{.rank = rank, .ceil_mode = settings.ceil_mode, .is_same = settings.padding.before.empty()};
  const Padding padding = windows.is_same != 0 ? 0 : settings.padding;
  for (int index = 0; WindowAxis& axis : windows.axes()) {
    const auto pick = [&](std::string_view name, const Sizes& sizes, int64_t least) {
      return static_cast<int>(for_each_axis(op, name, sizes, rank, least)[index]);
    };
    axis.kernel = pick("the kernel size", settings.kernel, 1);
    axis.stride = pick("the stride", settings.stride, 1);
    axis.dilation = pick("the dilation", settings.dilation, 1);
    axis.padding = pick("the padding", padding.before, least_padding);
    axis.extra_padding = pick("the padding", padding.after, least_padding) - axis.padding;
    in_range(op, "the window's extent", int64_t{axis.kernel - 1} * axis.dilation + 1, 1);
    ++index;
  }
  return windows;
}

void share_padding(WindowAxis& axis, int total) {
  axis.padding = total / 2;
  axis.extra_padding = total - 2 * axis.padding;
}

void require_small_planes(std::string_view op, const Windows& windows) {
  const Window plane = windows.plane();
  in_range(op, "height times width",
           std::max(int64_t{plane.height.input} * plane.width.input, int64_t{plane.height.output} * plane.width.output),
           1);
}

}  // namespace

Sizes for_each_axis(std::string_view op, std::string_view name, const Sizes& sizes, int rank, int64_t least) {
  if (sizes.size() != 1 && sizes.size() != rank)
    fail(op, "{} must be one number or {}, but is {}", name, rank, to_string(sizes));
  Sizes all;
  while (all.size() < rank) all.push_back(in_range(op, name, sizes[sizes.size() == 1 ? 0 : all.size()], least));
  return all;
}

void require_spatial_axes(std::string_view op, const Tensor& x, int rank) {
  constexpr std::array kNames{"length", "height, width", "depth, height, width"};
  if (rank < 1 || rank > 3) fail(op, "needs one to three spatial axes, but the input has shape {}", x.shape());
  if (x.dim() != rank + 2)
    fail(op, "the input must be [batch, channels, {}], but has shape {}", kNames.at(rank - 1), x.shape());
  for (const int64_t size : spatial_sizes(x)) in_range(op, "a spatial size", size, 1);
}

Windows slide_windows(std::string_view op, const Tensor& x, int rank, const WindowSettings& settings) {
  require_spatial_axes(op, x, rank);
  Windows windows = from_settings(op, rank, settings, 0);
  for (int index = 2; WindowAxis& axis : windows.axes()) {
    axis.input = static_cast<int>(x.size(index));
    if (windows.is_same != 0) share_padding(axis, std::max(axis.extent() - 1 - (axis.input - 1) % axis.stride, 0));
    const int64_t room = axis.input + int64_t{2} * axis.padding + axis.extra_padding - axis.extent() +
                         (settings.ceil_mode ? axis.stride - 1 : 0);
    if (room < 0)
      fail(op, "a window of {} does not fit axis {} of {} with padding {}", axis.extent(), index, x.shape(),
           axis.padding);
    int64_t count = room / axis.stride + 1;
    if (settings.ceil_mode && (count - 1) * axis.stride >= axis.input + axis.padding) --count;
    axis.output = in_range(op, "the output size", count, 1);
    ++index;
  }
  require_small_planes(op, windows);
  return windows;
}

Windows transposed_windows(std::string_view op, const Tensor& y, int rank, const WindowSettings& settings,
                           const Sizes& output_padding) {
  require_spatial_axes(op, y, rank);
  Windows windows = from_settings(op, rank, settings, -kLargest);
  const Sizes added = for_each_axis(op, "the output padding", output_padding, rank, 0);
  for (int index = 0; WindowAxis& axis : windows.axes()) {
    if (added[index] >= std::max(axis.stride, axis.dilation)) {
      fail(op, "the output padding {} must be less than the stride or the dilation", added[index]);
    }
    if (windows.is_same != 0) share_padding(axis, axis.extent() + static_cast<int>(added[index]) - axis.stride);
    axis.output = static_cast<int>(y.size(index + 2));
    axis.extra_padding -= static_cast<int>(added[index++]);
    const int64_t whole = in_range(op, "the output size", int64_t{axis.output - 1} * axis.stride + axis.extent(), 1);
    axis.input = in_range(op, "the output size", whole - 2 * int64_t{axis.padding} - axis.extra_padding, 1);
  }
  require_small_planes(op, windows);
  return windows;
}

Windows adaptive_windows(std::string_view op, const Tensor& x, int rank, const Sizes& size) {
  require_spatial_axes(op, x, rank);
  const Sizes outputs = for_each_axis(op, "the output size", size, rank, 1);
  Windows windows{.rank = rank};
  for (int index = 0; index < rank; ++index) {
    windows.all_axes[index] = {
        .input = static_cast<int>(x.size(index + 2)), .output = static_cast<int>(outputs[index]), .kernel = 0};
  }
  require_small_planes(op, windows);
  return windows;
}

}  // namespace spool
