#pragma once

#include <string>

#include "src/runtime/runner.h"

// Matmuls and convolutions on OpenBLAS: for f64, and for everything where oneDNN is missing. All views are f32 or all
// f64.

namespace spool::cpu::blas {

std::string description();

bool uses_avx2();

/// `out = a · b`, or with `accumulate`, `out += a · b`, for matrices. `out` is row-major, with any row stride.
void multiply(const View& a, const View& b, const View& out, bool accumulate);

/// The views are dense and channels-last.
void convolve(const ir::Convolution& convolution, Runner& runner);

}  // namespace spool::cpu::blas
