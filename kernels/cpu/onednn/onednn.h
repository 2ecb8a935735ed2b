#pragma once

#include <memory>
#include <string>

#include "src/runtime/runner.h"

// Matmuls and convolutions on oneDNN. In a build without it these are not defined: call them under `kIsBuilt`.

namespace spool::cpu::onednn {

inline constexpr bool kIsBuilt = SPOOL_WITH_ONEDNN;

std::string description();

/// Whether there are fast kernels for the dtype on this processor, and oneDNN can be called: not if it uses other
/// threads than OpenMP's, nor from the destructors that run when a thread or the process ends.
bool supports(DType dtype);

bool uses_avx512();

// Each of these serves kernels of one layout. It looks its primitives up at the first call, and again only if the
// number of threads has changed.

/// oneDNN takes no right-hand matrix of u8, so this is first subtracted from each of its elements.
inline constexpr int kUnsignedShift = 128;

/// The views are as `Matrix` gives them, and the bias is dense. The right-hand matrix is packed if it has a cache.
struct Matmul {
  void operator()(const ir::Matmul& matmul, Runner& runner);

  struct Primitives;
  std::shared_ptr<const Primitives> primitives;
};

/// The images are dense and channels-last, and so is a weight that is the result.
struct Convolution {
  void operator()(const ir::Convolution& convolution, Runner& runner);

  struct Primitives;
  std::shared_ptr<const Primitives> primitives;
};

}  // namespace spool::cpu::onednn
