#pragma once

#include "spool/ops/pooling.h"

// For any number of spatial axes from one to three.

namespace spool {

Tensor max_pool(int rank, const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options);
Tensor avg_pool(int rank, const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options);
Tensor lp_pool(int rank, const Tensor& x, const Sizes& kernel, const LpPoolOptions& options);
Tensor adaptive_avg_pool(int rank, const Tensor& x, const Sizes& size);
Tensor adaptive_max_pool(int rank, const Tensor& x, const Sizes& size);

/// Where `max_pool` finds each maximum, counted in row-major order over the spatial axes.
Tensor max_pool_positions(int rank, const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options);

}  // namespace spool
