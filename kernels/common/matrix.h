#pragma once

#include "src/ir/staging.h"

namespace spool {

/// A matrix, or a batch of them, as BLAS-like libraries take it: row-major or column-major, with a leading dimension.
/// Any other view, or one of another dtype, is copied.
class Matrix {
 public:
  Matrix(KernelSink& sink, const View& view, DType dtype) : view_(view) {
    if (view.dtype == dtype && (adopt(false) || adopt(true))) return;
    view_ = staged_input(sink, view, dtype, all_axes(view.shape.size()));
    adopt(false);
  }

  /// Its strides are regular even along axes of size 1.
  const View& view() const { return view_; }
  bool column_major() const { return column_major_; }
  int64_t leading() const { return view_.strides[view_.shape.size() - (column_major_ ? 1 : 2)]; }

 private:
  bool adopt(bool column_major) {
    const Shape& shape = view_.shape;
    const int inner = shape.size() - (column_major ? 2 : 1);
    const int outer = shape.size() - (column_major ? 1 : 2);
    Strides strides = view_.strides;
    if (shape[inner] == 1) strides[inner] = 1;
    if (shape[outer] == 1) strides[outer] = shape[inner];
    if (strides[inner] != 1 || strides[outer] < shape[inner]) return false;
    if (shape.size() == 3) {
      const int64_t extent = strides[outer] * shape[outer];
      if (shape[0] == 1) strides[0] = extent;
      if (strides[0] < extent) return false;
    }
    view_.strides = strides;
    column_major_ = column_major;
    return true;
  }

  View view_;
  bool column_major_ = false;
};

}  // namespace spool
