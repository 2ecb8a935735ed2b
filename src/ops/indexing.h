#pragma once

#include "spool/ops/indexing.h"

namespace spool {

/// The transpose of `gather`: zeros with `size` positions along the axis, to which each value is added at its index.
Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, std::int64_t size);

}  // namespace spool
