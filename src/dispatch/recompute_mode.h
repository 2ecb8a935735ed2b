#pragma once

#include <functional>

#include "spool/ops/random.h"
#include "src/dispatch/mode.h"

namespace spool {

/// One of the two runs of a function that backward calls again. What an op does besides computing its result goes
/// through the innermost one, so that it happens once.
class RecomputeMode : public ModeAt<RecomputeMode, Level::recompute> {
 public:
  /// The state to draw random numbers from, where the thread's generator is at `next`.
  static RandomState state_for_draw(RandomState next) { return active() != nullptr ? active()->draw(next) : next; }

  virtual RandomState draw(RandomState next) = 0;

  /// Calls `perform`, which writes to `target` in place, unless the first run has already done that.
  virtual void write(const Tensor& target, const std::function<void()>& perform) = 0;
};

}  // namespace spool
