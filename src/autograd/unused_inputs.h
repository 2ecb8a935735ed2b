#pragma once

#include <span>

#include "spool/tensor.h"

namespace spool {

/// For inputs of `gradients` that the outputs do not depend on. Throws where zeros would mislead: for a view or a copy
/// of a tensor that they do depend on, and for a tensor that has been overwritten.
void check_unused_inputs(std::span<const Tensor> outputs, std::span<const Tensor> unused);

}  // namespace spool
