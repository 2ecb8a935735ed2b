#pragma once

// Many steps of a recurrence in one launch. A cluster takes `kRows` sequences of the batch through all steps, so no
// barrier is wider than a cluster. Each of its blocks owns some hidden units, and keeps their columns of the weights in
// shared memory. The loops are the hidden units, the batch and the steps.

#include "kernels/cuda/device/cursor.cuh"

namespace spool::cuda {

/// The frame of a program that runs for one element.
template <class Program>
struct SingleElement {
  template <class Body>
  __forceinline__ void sweep(Body body) const {
    body(start, Program::fetch(start));
  }

  Cursor<Program> start;
};

template <class Stored, int kRows>
struct StepLoopBlock {
  template <class Program, class Arguments>
  static void run(const Arguments& arguments) {
    using T = typename Program::T;
    using Rows = Lanes<T, kRows>;
    const StepLoopTail& tail = arguments.tail;
    const int hidden = static_cast<int>(arguments.loops.sizes[0]);
    const int depth = static_cast<int>(tail.depth);
    const int units = static_cast<int>(tail.units);
    const int columns = static_cast<int>(tail.gates) * units;
    const int splits = static_cast<int>(tail.splits);
    const int first_unit = static_cast<int>(blockIdx.x % tail.cluster_blocks) * units;
    const long long first_row = blockIdx.x / tail.cluster_blocks * kRows;
    const auto has_row = [&](int row) { return first_row + row < arguments.loops.sizes[1]; };
    const auto whole_column = [&](int column) { return column / units * hidden + first_unit + column % units; };

    Rows* const left = reinterpret_cast<Rows*>(dynamic_shared_memory());             // [depth]
    Rows* const partials = left + depth;                                             // [splits, columns]
    Stored* const weights = reinterpret_cast<Stored*>(partials + splits * columns);  // [depth, columns]
    for (int at = threadIdx.x; at < depth * columns; at += kBlockThreads) {
      const int column = at % columns;
      const long long offset = at / columns * tail.right_row_stride + whole_column(column) * tail.right_column_stride;
      weights[at] = first_unit + column % units < hidden ? static_cast<const Stored*>(tail.right)[offset] : Stored();
    }

    for (long long step = 0; step < arguments.loops.sizes[2]; ++step) {
      const Stored* source = static_cast<const Stored*>(tail.left) + step * tail.left_step_stride;
      for (int at = threadIdx.x; at < depth; at += kBlockThreads) {
        Rows loaded;
#pragma unroll
        for (int row = 0; row < kRows; ++row)
          loaded.lanes[row] = has_row(row) ? convert<T>(source[(first_row + row) * tail.left_row_stride + at]) : 0;
        left[at] = loaded;
      }
      __syncthreads();

      for (int at = threadIdx.x; at < splits * columns; at += kBlockThreads) {
        const Stored* column = weights + at % columns;
        Rows sums = {};
#pragma unroll 8
        for (int inner = at / columns; inner < depth; inner += splits) {
          const T weight = convert<T>(column[inner * columns]);
          const Rows values = left[inner];
#pragma unroll
          for (int row = 0; row < kRows; ++row) sums.lanes[row] += values.lanes[row] * weight;
        }
        partials[at] = sums;
      }
      __syncthreads();

      // The thread that finishes a unit's columns of the product also runs the program that reads them.
      for (int at = threadIdx.x; at < kRows * units; at += kBlockThreads) {
        const int row = at / units;
        const int unit = at % units;
        if (!has_row(row) || first_unit + unit >= hidden) continue;
        Stored* product = static_cast<Stored*>(tail.product) + (first_row + row) * tail.gates * hidden;
        for (int column = unit; column < columns; column += units) {
          T sum = 0;
          for (int split = 0; split < splits; ++split) sum += partials[split * columns + column].lanes[row];
          product[whole_column(column)] = convert<Stored>(sum);
        }
        const SingleElement<Program> frame{Cursor<Program>{arguments.loops}
                                               .template advanced<0, 1>(first_unit + unit)
                                               .template advanced<1, 2>(first_row + row)
                                               .template advanced<2, 3>(step)};
        Program::run(frame);
      }
      synchronize_cluster();
    }
  }
};

}  // namespace spool::cuda
