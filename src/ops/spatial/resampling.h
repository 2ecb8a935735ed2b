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

inline constexpr double kAntialiasedCubicCoefficient = -0.5;

inline bool is_nearest(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

/// The two pieces of the cubic filter with the coefficient `a`, for a distance that is a number or a tensor.
template <class T>
T cubic_within_one(const T& x, double a) {
  return ((a + 2) * x - (a + 3)) * x * x + 1;
}
template <class T>
T cubic_beyond_one(const T& x, double a) {
  return a * (((x - 5) * x + 8) * x - 4);
}

/// How far the input moves from one output to the next. `scale_factor` is 0 if none was given.
double resampling_step(std::int64_t input, std::int64_t output, double scale_factor);

/// The dtype in which `interpolate` computes.
DType resampling_dtype(DType dtype, Interpolation mode);

/// The values of `x` at these places along an axis, where element i is at place i. Unless the mode is a nearest one,
/// `x` is floating-point.
Tensor resample(const Tensor& x, int axis, std::span<const double> places, const Filter& filter);

/// Takes resampled values back to the dtype that they came from.
Tensor rounded_to(const Tensor& x, DType dtype);

}  // namespace spool
