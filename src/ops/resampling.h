#pragma once

#include <span>

#include "spool/ops/interpolate.h"

namespace spool {

/// How the value between elements is found.
struct Filter {
  Interpolation mode = Interpolation::linear;  ///< For a nearest mode, the places must be whole numbers.
  double cubic_coefficient = -0.75;
  double stretch = 1;             ///< Above 1, the filter is that much wider, against aliasing.
  bool excludes_outside = false;  ///< Taps beyond the ends get no weight, instead of the outer element's value.
};

/// The values of `x` at these places along an axis, where element i is at place i. Unless the mode is a nearest one,
/// `x` is floating-point.
Tensor resample(const Tensor& x, int axis, std::span<const double> places, const Filter& filter);

/// Takes resampled values back to the dtype that they came from.
Tensor rounded_to(const Tensor& x, DType dtype);

}  // namespace spool
