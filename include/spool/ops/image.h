#pragma once

#include <cstdint>
#include <optional>

#include "spool/tensor.h"

// Images are floating-point tensors [batch, channels, height, width]. These ops lay their results out channels-last in
// memory, which later ops keep; only `strides()` shows it.

#pragma GCC visibility push(default)
namespace spool {

/// A height and a width. One number stands for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t height, std::int64_t width) : height(height), width(width) {}

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

/// Cross-correlates `x` with `weight` [out, in / groups, height, width], and adds `bias` [out] if it is defined.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});

struct MaxPool2dOptions {
  std::optional<Size2d> stride = std::nullopt;  ///< By default the kernel's size.
  Size2d padding = 0;                           ///< At most half the kernel.
  Size2d dilation = 1;
  bool ceil_mode = false;  ///< Keep a last window that overhangs the padding, if it starts inside the data.
};

/// The maximum of each window, or NaN if it holds one. The first maximum gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel, const MaxPool2dOptions& options = {});

struct AvgPool2dOptions {
  std::optional<Size2d> stride = std::nullopt;
  Size2d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Whether padding counts towards the divisor.
};

Tensor avg_pool2d(const Tensor& x, Size2d kernel, const AvgPool2dOptions& options = {});

/// Averages over the windows that give the output this height and width.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size);

}  // namespace spool
#pragma GCC visibility pop
