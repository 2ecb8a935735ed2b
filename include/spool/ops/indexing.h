#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "spool/tensor.h"

// Indices are i64 or i32. One that is negative or too large throws; on CUDA, at the next read.

#pragma GCC visibility push(default)
namespace spool {

/// The positions `index` (one axis) of `x` along an axis.
Tensor index_select(const Tensor& x, int axis, const Tensor& index);

/// NumPy's `x[indices[0], indices[1], ...]`: the indices broadcast, and replace the leading axes.
Tensor index(const Tensor& x, const std::vector<Tensor>& indices);

/// The rows of `table` [rows, features] that `indices` name: [...indices' shape, features].
Tensor embedding(const Tensor& indices, const Tensor& table);

enum class BagMode : std::uint8_t { sum, mean, max };

struct BagOptions {
  Tensor offsets = {};  ///< Where each bag starts, rising from 0; they are read on the host, so keep them on the CPU.
  BagMode mode = BagMode::mean;
  Tensor per_sample_weights = {};                          ///< Shaped as the indices; only for `sum`.
  bool include_last_offset = false;                        ///< The offsets end with the number of indices.
  std::optional<std::int64_t> padding_idx = std::nullopt;  ///< An index that is left out of its bag.
};

/// Combines the rows of `table` that each bag of indices names, which gives [bags, features]. `indices` are
/// [bags, length], or a vector with `offsets`. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& indices, const Tensor& table, const BagOptions& options = {});

/// `result[i][j] = x[i][index[i][j]]` for axis 1, and so on. On the other axes, `index` is no larger than `x`.
Tensor gather(const Tensor& x, int axis, const Tensor& index);

/// A copy of `x` with `result[i][index[i][j]] = source[i][j]` for axis 1, and so on. `source` is a number, or
/// broadcasts to `index`. Where an index repeats, the last value stays, and gets the gradient.
Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Operand& source);

/// The same with `+=`.
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Operand& source);

/// A copy of `x` in which the slices of `source` along an axis are put at, or added to, the positions `index`.
Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source);
Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source);

/// i64 [...indices' shape, classes].
Tensor one_hot(const Tensor& indices, std::int64_t classes);

// The shapes of these depend on values, so they wait for the device.

/// The positions of the elements that are not zero, in row-major order: i64 [count, axes].
Tensor nonzero(const Tensor& x);

/// A vector of the elements at which the boolean mask holds. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);

}  // namespace spool
#pragma GCC visibility pop
