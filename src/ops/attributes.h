#pragma once

#include <array>

#include "spool/device.h"
#include "spool/dtype.h"
#include "spool/ops/interpolate.h"
#include "spool/shape.h"
#include "src/ir/cell.h"

// The attributes that exporters read too. Other ops have a plain value for theirs: a Shape, an axis.

namespace spool {

struct Creation {
  Shape shape;
  DType dtype;
  Device device;
};

struct Transfer {
  Device from;
  Device to;
};

/// Axes are resolved.
struct ReducedAxes {
  Axes axes;
  bool keepdim;
};

/// The axis is resolved; the bounds are as the user gave them.
struct SliceRange {
  int axis;
  int64_t start;
  int64_t end = 0;
  int64_t step = 1;
};

struct SplitSize {
  int axis;
  int64_t size;
};

struct Ranking {
  int axis;
  bool descending;
  int64_t count;
};

/// Over the axes from `first_axis` on.
struct Normalization {
  int first_axis;
  bool centers;  ///< Whether the mean is subtracted.
  double eps;
};

/// InterpolateOptions, without the size, which is the result's.
struct Resizing {
  double scale_factor;  ///< 0 if a size is given.
  Interpolation mode;
  bool align_corners;
  bool antialias;
};

/// Of an einsum, ended by a zero.
using Equation = std::array<char, 120>;

struct RecurrentLayer {
  Cell kind;
  int directions;
};

}  // namespace spool
