#pragma once

#include "spool/device.h"
#include "spool/dtype.h"
#include "spool/shape.h"
#include "src/core/cell.h"
#include "src/core/window.h"

// The attributes that recorders read too. Other ops have a plain value for theirs: a Shape, an axis, a Window.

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

struct Pooling {
  Window window;
  bool ceil_mode = false;
};

struct RecurrentLayer {
  Cell kind;
  int directions;
};

}  // namespace spool
