#pragma once

#include "kernels/cuda/codegen/wiring.h"

namespace spool::cuda {

/// For stages without a reduction. The loops follow this output of theirs.
KernelLaunch pointwise_launch(Wiring& wiring, const View& output);

/// How many channels a thread of a pooling can take at once.
int pool_width(const ir::Pooling& pooling);
PoolArguments pool_arguments(const ir::Pooling& pooling);

}  // namespace spool::cuda
