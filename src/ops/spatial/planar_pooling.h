#pragma once

#include "src/dispatch/op.h"
#include "src/ir/window.h"

// Pooling of floating-point images, which is what back ends compute. The arguments have been checked.

namespace spool {

/// The maxima, and as i32 where in its image plane each one was found.
Tensors max_pool_planes(const Tensor& x, const Window& window);

Tensor average_pool_planes(const Tensor& x, const Window& window);

}  // namespace spool
