#pragma once

#include <cstdint>
#include <functional>

#include "spool/tensor.h"

namespace spool::optim {

/// A point on the line that is searched.
struct LinePoint {
  double length;  ///< How far along the direction it lies.
  double loss;
  double slope;  ///< Of the loss along the direction.
  Tensor grad;
};

struct LineSearchLimits {
  std::int64_t iterations;
  double least_width;  ///< Of an interval that is still worth narrowing.
};

/// Looks for a point that meets the strong Wolfe conditions, by algorithms 3.5 and 3.6 of Nocedal and Wright's
/// "Numerical Optimization", with cubic interpolation. If it reaches a limit, it gives the best point so far. A loss
/// that is not finite counts as a step too far.
LinePoint search_line(const std::function<LinePoint(double length)>& evaluate, const LinePoint& start,
                      double first_length, const LineSearchLimits& limits);

}  // namespace spool::optim
