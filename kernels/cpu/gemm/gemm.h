#pragma once

#include "kernels/cpu/gemm/panel.h"
#include "src/runtime/runner.h"

// Matmuls in f32 on Spool's own kernels. Unlike a library's, they need no setting up for each shape, can keep a packed
// weight for any number of rows, and serve as one stage of a loop over blocks of rows.

namespace spool::cpu {

void gemm(const ir::Matmul& matmul, Runner& runner);

/// The same for single matrices, always from `packed_panels`, with the result clamped.
void packed_gemm(const ir::Matmul& matmul, ir::Bounds bounds, Runner& runner);

/// Whether `gemm` takes the right-hand matrix from `packed_panels`. It may then be of any dtype.
bool reads_packed_weight(const ir::Matmul& matmul);

/// The right-hand matrix of matmuls as panels, from its cache if it has one.
Panels packed_panels(const View& right, Runner& runner);

/// `out = left · right`, on the calling thread.
void multiply(const Floats& left, const Panels& right, const Floats& out);

/// Adds to a dense f32 total the parts that threads have summed apart, which are stacked along a first axis.
void add_parts(const View& parts, const View& total);

}  // namespace spool::cpu
