#pragma once

#include <span>

#include "spool/tensor.h"
#include "src/ir/kernels/transfers.h"

namespace spool::distributed {

/// Runs a collective in place on dense tensors of one device, as an op, so that `compile` makes it a part of its plan.
/// There must be a job.
void run_collective(const ir::Collective::Settings& settings, std::span<const Tensor> tensors);

/// Runs the collectives that `compile` is holding back, if there are any. This must come before the host waits for the
/// other ranks, since they may be waiting within one of those.
void settle_collectives();

}  // namespace spool::distributed
