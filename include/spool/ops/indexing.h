#pragma once

#include "spool/tensor.h"

// Indices are i64 or i32. One that is negative or too large throws; on CUDA, at the next read.

#pragma GCC visibility push(default)
namespace spool {

/// The positions `index` (one axis) of `x` along an axis.
Tensor index_select(const Tensor& x, int axis, const Tensor& index);

/// The rows of `table` [rows, features] that `indices` name: [...indices' shape, features].
Tensor embedding(const Tensor& indices, const Tensor& table);

/// `result[i][j] = x[i][index[i][j]]` for axis 1, and so on. `index` has the sizes of `x` on every other axis.
Tensor gather(const Tensor& x, int axis, const Tensor& index);

}  // namespace spool
#pragma GCC visibility pop
