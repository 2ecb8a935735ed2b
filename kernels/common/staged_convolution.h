#pragma once

#include "src/ir/staging.h"

namespace spool {

/// Calls `body` with the same convolution on tensors that are all dense, in one dtype and one memory order. With
/// `takes_any_weight`, a weight that is only read stays as it is, for a body that packs it anyway.
template <class Body>
void with_staged(KernelSink& sink, const ir::Convolution& original, DType dtype, const Axes& order,
                 bool takes_any_weight, Body body) {
  const auto stage = [&](const View& view) {
    if (&view == &original.result()) return staged_output(sink, view, dtype, order);
    return takes_any_weight && &view == &original.weight ? view : staged_input(sink, view, dtype, order);
  };
  const ir::Convolution staged{original.pass,          original.window,
                               stage(original.input),  stage(original.weight),
                               stage(original.output), staged_input(sink, original.bias, dtype, {0}),
                               original.bounds};
  body(staged);
  write_back(sink, staged.result(), original.result());
}

}  // namespace spool
