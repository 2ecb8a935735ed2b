#pragma once

#include <algorithm>
#include <span>

#include "src/ir/kernels/layers.h"

// The SIMD loops from which Spool's f32 matmuls, convolutions, attention and recurrent layers are put together. They
// work on what is in cache, on the calling thread, and cost next to nothing to call.

namespace spool::cpu {

/// A matrix of floats with any strides.
struct Floats {
  /// The last two axes of a view.
  static Floats of(const View& view) {
    const int last = view.shape.size() - 1;
    return {view.as<float>(), view.shape[last - 1], view.shape[last], view.strides[last - 1], view.strides[last]};
  }

  float* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Floats transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Floats some_rows(int64_t first, int64_t count) const {
    return {at(first, 0), count, columns, row_stride, column_stride};
  }
  Floats some_columns(int64_t first, int64_t count) const {
    return {at(0, first), rows, count, row_stride, column_stride};
  }

  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;
};

/// The floats in a vector, and in a panel, which is as many vectors as a kernel has registers for.
int64_t vector_lanes();
int64_t panel_width();

inline int64_t whole_vectors(int64_t columns) { return ceil_div(columns, vector_lanes()) * vector_lanes(); }

/// `out = left · right`, where `right` and `out` are at most a panel wide. The rows of `right` are read in whole
/// vectors.
struct PanelMatmul {
  void run() const;

  Floats left;
  const float* right;
  int64_t right_stride;  ///< Positive.
  float* out;
  int64_t out_stride;
  int64_t columns;
  bool accumulates = false;     ///< It adds to `out`, row after row, so rows may overlap.
  const float* bias = nullptr;  ///< A row that is added, unless it accumulates.
  ir::Bounds bounds = {};
  const float* upcoming = nullptr;  ///< As much memory as `right` takes, which is fetched into cache meanwhile.

  // With these, the matrices need not exist in memory, as those of a convolution do not. They are offsets in floats.
  const int64_t* left_rows = nullptr;  ///< In place of the row stride.
  const int64_t* out_rows = nullptr;
  std::span<const int64_t> segments =
      {};  ///< A row of the left matrix is one piece of `left.columns` at each of these.
};

/// Copies a matrix into rows that lie `to_stride` apart, and fills each up to a whole vector with zeros.
void pack_rows(const Floats& from, float* to, int64_t to_stride);

/// `out = left · right'`, for matrices whose rows are contiguous, and a `right` that has few.
void multiply_rows(const Floats& left, const Floats& right, const Floats& out);

/// A right-hand matrix as panels of about equal width, each contiguous.
class Panels {
 public:
  struct Panel {
    int64_t first;  ///< Its first column.
    int64_t columns;
    int64_t stride;
    float* data;
  };

  Panels(int64_t rows, int64_t columns, void* memory = nullptr)
      : rows_(rows),
        columns_(columns),
        vectors_(ceil_div(columns, lanes_)),
        count_(ceil_div(columns, panel_width())),
        data_(static_cast<float*>(memory)) {}

  Panels at(void* memory) const { return {rows_, columns_, memory}; }
  std::size_t bytes() const { return rows_ * vectors_ * lanes_ * sizeof(float); }
  int64_t count() const { return count_; }

  Panel operator[](int64_t index) const {
    const int64_t first = vectors_ * index / count_ * lanes_;
    const int64_t end = vectors_ * (index + 1) / count_ * lanes_;
    return {first, std::min(end, columns_) - first, end - first, data_ + first * rows_};
  }

  /// Fills one panel, or all of them, from a row on.
  void pack(const Floats& from, int64_t first_row, int64_t index) const {
    const Panel panel = (*this)[index];
    pack_rows(from.some_columns(panel.first, panel.columns), panel.data + first_row * panel.stride, panel.stride);
  }
  void pack(const Floats& from, int64_t first_row = 0) const {
    for (int64_t index = 0; index < count_; ++index) pack(from, first_row, index);
  }

 private:
  int64_t lanes_ = vector_lanes();
  int64_t rows_;
  int64_t columns_;
  int64_t vectors_;
  int64_t count_;
  float* data_;
};

}  // namespace spool::cpu
