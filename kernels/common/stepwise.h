#pragma once

#include "src/runtime/runner.h"

// The steps of a recurrent layer on any back end: each is one matmul and one pointwise program.

namespace spool {

/// Steps that are all alike: `product = left[step] · right`, then a program on [batch, hidden] that reads the product.
/// The strides along the steps may be negative.
struct StepLoop {
  View left;     ///< [steps, batch, depth]. The program writes the next step's.
  View right;    ///< [depth, blocks * hidden].
  View product;  ///< [batch, blocks * hidden], dense. A hidden unit's program reads only that unit's columns.
  const Program& program;
  Views operands;  ///< They broadcast to [steps, batch, hidden].
};

/// Runs a whole loop as one kernel, or returns false.
using LoopKernel = std::function<bool(const StepLoop&)>;

void run_stepwise(const ir::RnnSteps& steps, Runner& runner, const LoopKernel& at_once = nullptr);
void run_stepwise(const ir::RnnStepsGrad& gradients, Runner& runner, const LoopKernel& at_once = nullptr);

/// The same kernel for `count` sequences of the batch.
ir::RnnSteps narrow_batch(ir::RnnSteps steps, int64_t first, int64_t count);
ir::RnnStepsGrad narrow_batch(ir::RnnStepsGrad gradients, int64_t first, int64_t count);

}  // namespace spool
