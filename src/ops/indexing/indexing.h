#pragma once

#include "spool/ops/indexing.h"
#include "src/ir/reducer.h"

namespace spool {

/// The transpose of `gather`: zeros with `size` positions along the axis, to which each value is added at its index.
Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, std::int64_t size);

/// The same for any reducer, from its identity, and in the arithmetic type. Only a sum has a gradient.
Tensor scatter_fold(const Tensor& values, int axis, const Tensor& index, std::int64_t size, Reducer reducer);

/// `scatter_add` for any reducer.
Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index, const Operand& source, Reducer reducer);

/// `index_copy` along the first axis, in place and without history. Where a row repeats, its last values stay.
void write_rows(const Tensor& table, const Tensor& rows, const Tensor& values);

/// `index_select` for indices of any shape, which takes the place of the resolved axis.
Tensor take(const Tensor& x, int axis, const Tensor& indices);

/// The row-major positions that broadcast indices for the leading axes of a shape point to.
Tensor flat_index(const Shape& shape, const std::vector<Tensor>& indices);

}  // namespace spool
