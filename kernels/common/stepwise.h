#pragma once

#include <functional>

#include "src/core/backend.h"

// Recurrence for any back end: each step is one product and one pointwise program.

namespace spool {

/// Multiplies a dense matrix by one that was given earlier, into a dense matrix.
using StepProduct = std::function<void(const View& left, const View& out)>;

/// Prepares many products of `rows` rows with the same right-hand side.
using PrepareProduct = std::function<StepProduct(int64_t rows, const View& right)>;

void recur_stepwise(Backend& backend, const Recurrence& recurrence, const PrepareProduct& prepare);

void recur_backward_stepwise(Backend& backend, const Recurrence& recurrence, const RecurrenceGradients& gradients,
                             const PrepareProduct& prepare);

/// The same problem for `count` sequences of the batch.
Recurrence narrow_batch(Recurrence recurrence, int64_t first, int64_t count);
RecurrenceGradients narrow_batch(RecurrenceGradients gradients, int64_t first, int64_t count);

}  // namespace spool
