#pragma once

#include <array>
#include <span>
#include <string_view>

#include "spool/ops/sizes.h"
#include "spool/tensor.h"
#include "src/ir/window.h"

// Where the windows of convolution and pooling lie. Functions throw in the name of `op`.

namespace spool {

/// Windows over one to three spatial axes. It is the attributes of these ops, for exporters.
struct Windows {
  std::array<WindowAxis, 3> all_axes = {};
  int rank = 0;
  int groups = 1;
  int count_padding = 0;
  int ceil_mode = 0;
  int is_same = 0;  ///< The padding follows from the input's size.

  std::span<WindowAxis> axes() { return std::span(all_axes).first(rank); }
  std::span<const WindowAxis> axes() const { return std::span(all_axes).first(rank); }

  /// The last two axes, as kernels take them. A signal is an image of one row.
  Window plane() const {
    return {rank > 1 ? all_axes[rank - 2] : WindowAxis{.input = 1, .output = 1}, all_axes[rank - 1], groups,
            count_padding};
  }
};

struct WindowSettings {
  Sizes kernel;
  Sizes stride;
  Padding padding;
  Sizes dilation = 1;
  bool ceil_mode = false;
};

/// The sizes after the first two.
inline Sizes spatial_sizes(const Tensor& x) {
  return Sizes(std::span(x.shape().begin(), x.dim()).subspan(std::min(x.dim(), 2)));
}

/// A number for each of `rank` axes. Throws if they are too few, too many or out of range.
Sizes for_each_axis(std::string_view op, std::string_view name, const Sizes& sizes, int rank, std::int64_t least);

/// Throws unless `x` is [batch, channels] and `rank` more axes.
void require_spatial_axes(std::string_view op, const Tensor& x, int rank);

/// Throws if a setting is out of range or no window fits.
Windows slide_windows(std::string_view op, const Tensor& x, int rank, const WindowSettings& settings);

/// The windows of a convolution whose output is `y`. The padding may be negative.
Windows transposed_windows(std::string_view op, const Tensor& y, int rank, const WindowSettings& settings,
                           const Sizes& output_padding);

/// The windows that share out `x` to give this size.
Windows adaptive_windows(std::string_view op, const Tensor& x, int rank, const Sizes& size);

}  // namespace spool
