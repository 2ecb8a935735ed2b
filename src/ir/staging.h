#pragma once

#include "src/ir/kernel_sink.h"

// Bringing operands into the dtype and the dense memory order that a kernel needs. An operand that already has them is
// used where it lies, and an absent one stays absent.

namespace spool {

/// Where a kernel is to write a result that belongs in `view`. Call `write_back` afterwards.
inline View staged_output(KernelSink& sink, const View& view, DType dtype, const Axes& order) {
  if (!view.present()) return view;
  View dense = view;
  dense.strides = dense_strides(view.shape, order);
  const bool is_ready = view.dtype == dtype && same_addresses(view.shape, view.strides, dense.strides);
  return is_ready ? dense : sink.scratch(dtype, view.shape, order);
}

inline void write_back(KernelSink& sink, const View& staged, const View& view) {
  if (staged.data != view.data) sink.copy(staged, view);
}

/// The elements of `view`, copied if they have to be.
inline View staged_input(KernelSink& sink, const View& view, DType dtype, const Axes& order) {
  const View staged = staged_output(sink, view, dtype, order);
  if (staged.data != view.data) sink.copy(view, staged);
  return staged;
}

/// The same in its own dtype, and row-major.
inline View staged_input(KernelSink& sink, const View& view) {
  return staged_input(sink, view, view.dtype, all_axes(view.shape.size()));
}

/// The elements of `view` in another shape, copied if strides cannot express that.
inline View reshaped_input(KernelSink& sink, const View& view, const Shape& shape) {
  return (reshaped_strides(view.shape, view.strides, shape) ? view : staged_input(sink, view)).reshape(shape);
}

}  // namespace spool
