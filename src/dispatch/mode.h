#pragma once

#include "src/dispatch/context.h"
#include "src/dispatch/op.h"

namespace spool {

/// The one way to intercept ops. After its shape rule, an op goes to the thread's innermost mode at each level in turn,
/// and then to its kernel. A mode may act before and after it passes the op on, or not pass it on at all.
class DispatchMode {
 public:
  virtual ~DispatchMode() = default;

  /// The outputs have their shapes and their history, and no values until the op is passed on.
  virtual void dispatch(const Call& call, Tensors& outputs) = 0;
};

/// Passes an op to the first mode at this level or a later one, or else to its kernel.
void dispatch_from(Level level, const Call& call, Tensors& outputs);

/// The base of `Self`, the kind of mode that a level has.
template <class Self, Level kLevel>
class ModeAt : public DispatchMode {  // NOLINT(bugprone-crtp-constructor-accessibility): it is abstract.
 public:
  /// While it lives, a mode is the thread's at this level. With null, the level has none.
  class Scope : Override<DispatchMode*> {
   public:
    [[nodiscard]] explicit Scope(Self* mode) : Override(dispatch_context().mode(kLevel), mode) {}
  };

  static Self* active() { return static_cast<Self*>(dispatch_context().mode(kLevel)); }

 protected:
  static void redispatch(const Call& call, Tensors& outputs) {
    dispatch_from(static_cast<Level>(static_cast<int>(kLevel) + 1), call, outputs);
  }
};

/// While it lives, the modes that look at results see none of this thread's ops.
class Unobserved {
  Override<DispatchMode*> nan_check_{dispatch_context().mode(Level::nan_check), nullptr};
  Override<DispatchMode*> recompute_{dispatch_context().mode(Level::recompute), nullptr};
};

}  // namespace spool
