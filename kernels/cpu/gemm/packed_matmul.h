#pragma once

#include "src/runtime/backend.h"

namespace spool::cpu {

/// Packs an f32 matrix, with any strides, for products on Spool's own kernel. A call costs nothing beyond its
/// arithmetic, which counts in a loop over time, where a library would spend microseconds on each.
PreparedProduct pack_for_products(const View& right);

}  // namespace spool::cpu
