#pragma once

#include "spool/ops/loss.h"

namespace spool {

Tensor reduce_losses(const Tensor& losses, Reduction reduction);

}  // namespace spool
