#pragma once

#include <string>

#include "src/runtime/backend.h"

// Products and convolutions on oneDNN. In a build without it these are not defined: call them under `kIsBuilt`.

namespace spool::cpu::onednn {

inline constexpr bool kIsBuilt = SPOOL_WITH_ONEDNN;

std::string description();

/// Whether there are fast kernels for the dtype on this processor, and oneDNN can be called: not if it uses other
/// threads than OpenMP's, nor from the destructors that run when a thread or the process ends.
bool supports(DType dtype);

bool uses_avx512();

/// The views are as `Matrix` gives them, and `bias` is dense.
void multiply(const View& a, const View& b, const View& bias, const View& out);

// What these two return runs only where `available_threads()` is what it was when they were called.

/// Packs `right`, which is as `Matrix` gives it, once for many products.
PreparedProduct prepare_product(int64_t rows, const View& right, bool with_bias);

/// Packs the weight, unless it is the result. The views are dense and channels-last.
PreparedConvolution prepare_convolution(const Convolution& like);

}  // namespace spool::cpu::onednn
