#pragma once

#include <cstdint>
#include <optional>

#include "spool/ops/sizes.h"
#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// `linear` is bilinear for images and trilinear for volumes, and `cubic` likewise.
enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic };

struct InterpolateOptions {
  Sizes size = {};  ///< Give this or the factor.
  std::optional<double> scale_factor = std::nullopt;
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< The centres of the outer elements stay in place, instead of their outer edges.
  bool antialias = false;      ///< When shrinking, average over all that an element covers, as Pillow does.
};

/// Resizes the axes after the first two. Integers are rounded to the nearest, and stay within their range.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace spool
#pragma GCC visibility pop
