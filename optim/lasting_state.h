#pragma once

#include "src/dispatch/lazy_mode.h"

// Inside `compile`, a new tensor has no values if its step fails. State that must outlast that is made at once.

namespace spool::optim {

inline void convert_state(Tensor& state, Device device, DType dtype) {
  if (state.device() == device && state.dtype() == dtype) return;
  LazyMode* lazy = LazyMode::active();
  const LazyMode::Scope scope(lazy != nullptr && !lazy->is_settled(state) ? lazy : nullptr);
  state = state.to(device).to(dtype);
}

}  // namespace spool::optim
