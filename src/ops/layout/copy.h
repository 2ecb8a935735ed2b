#pragma once

#include "src/dispatch/op.h"

namespace spool {

/// A dense copy whose axes lie in memory in the order given.
Tensor copy_in_order(const Tensor& x, const Axes& order);

}  // namespace spool
