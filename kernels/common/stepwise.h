#pragma once

#include "src/runtime/backend.h"

// Recurrence for any back end: each step is one product and one pointwise program.

namespace spool {

/// Steps that are all alike: `product = left[step] · right`, then a program on [batch, hidden] that reads the product.
/// The strides along the steps may be negative.
struct StepLoop {
  View left;     ///< [steps, batch, depth]. The program writes the next step's.
  View right;    ///< [depth, blocks * hidden].
  View product;  ///< [batch, blocks * hidden], dense. A hidden unit's program reads only that unit's columns.
  const Program& program;
  std::vector<View> operands;  ///< They broadcast to [steps, batch, hidden].
};

/// Runs a whole loop as one kernel, or returns false.
using LoopKernel = std::function<bool(const StepLoop&)>;

void recur_stepwise(Backend& backend, const Recurrence& recurrence, const LoopKernel& at_once = nullptr);

void recur_backward_stepwise(Backend& backend, const Recurrence& recurrence, const RecurrenceGradients& gradients,
                             const LoopKernel& at_once = nullptr);

/// The same problem for `count` sequences of the batch.
Recurrence narrow_batch(Recurrence recurrence, int64_t first, int64_t count);
RecurrenceGradients narrow_batch(RecurrenceGradients gradients, int64_t first, int64_t count);

}  // namespace spool
