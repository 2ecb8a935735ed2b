#pragma once

#include "src/core/backend.h"

namespace spool::cpu {

/// Computes a convolution by Winograd's method and returns true, if that is possible and expected to be faster. The
/// views are dense and channels-last.
bool try_winograd(const Convolution& convolution);

}  // namespace spool::cpu
