#pragma once

#include "src/core/backend.h"

// Recurrence for any back end: each step is one product and one pointwise program.

namespace spool {

void recur_stepwise(Backend& backend, const Recurrence& recurrence);

void recur_backward_stepwise(Backend& backend, const Recurrence& recurrence, const RecurrenceGradients& gradients);

/// The same problem for `count` sequences of the batch.
Recurrence narrow_batch(Recurrence recurrence, int64_t first, int64_t count);
RecurrenceGradients narrow_batch(RecurrenceGradients gradients, int64_t first, int64_t count);

}  // namespace spool
