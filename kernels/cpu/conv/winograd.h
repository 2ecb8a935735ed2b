#pragma once

#include "src/runtime/backend.h"

namespace spool::cpu {

/// A kernel on Winograd's method, if that is possible and expected to be faster, or else null. It holds the transformed
/// weight, unless that is the result. The views are dense and channels-last.
PreparedConvolution prepare_winograd(const Convolution& like);

}  // namespace spool::cpu
