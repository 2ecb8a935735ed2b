#pragma once

#include <cstdint>

#include "src/base/layout.h"

namespace spool::cpu {

/// Into how many parts the threads cut each side of a matmul. Parts of the depth need totals of their own.
struct Partition {
  int64_t count() const { return rows * columns * depth; }

  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

struct MatmulSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t lanes;
  int64_t column_unit;  ///< Columns are cut at multiples of this.
  double packing_cost;  ///< Of one element of the right-hand matrix, in vector operations.
  bool may_cut_depth;
};

/// The one with which the slowest thread is done first. Its totals take at most a few megabytes.
Partition partition_matmul(const MatmulSizes& sizes, int threads);

/// The same for each step of a recurrent layer, whose `columns` are its hidden units. Each has `blocks` columns of the
/// weight. Threads that cut those have to meet after every step, but keep their slices of the weight in cache.
Partition partition_steps(const MatmulSizes& sizes, int64_t blocks, int threads);

}  // namespace spool::cpu
