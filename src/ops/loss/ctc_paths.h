#pragma once

#include "spool/tensor.h"

// The forward recursion of CTC (Graves et al., 2006), on log-probabilities. A state is a label of the target, or one of
// the blanks around them.

namespace spool {

/// Stands for the logarithm of zero, whose gradient would be NaN.
inline constexpr double kImpossible = -1e30;

/// The log-probability of being in each state before the first frame and after each one: [time + 1, batch, states].
/// `emitted` is [time, batch, states], and `skip_cost`, [batch, states], is added for a move from two states before.
Tensor ctc_paths(const Tensor& emitted, const Tensor& skip_cost);

}  // namespace spool
