#pragma once

#include "src/runtime/runner.h"

namespace spool::cpu {

/// Computes a convolution by Winograd's method if that is possible and expected to be faster, and returns whether it
/// has. The images are dense and channels-last, and so is a weight that is the result.
bool convolve_by_winograd(const ir::Convolution& like, Runner& runner);

}  // namespace spool::cpu
