#pragma once

#include <span>
#include <vector>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// What one run of a plan works on.
struct Bindings {
  std::vector<std::byte*> addresses;  ///< By buffer: where its offset 0 is.
  std::vector<View> scalars;          ///< By literal slot: a literal, or one element on the device.

  /// An instruction's inputs and outputs at their real addresses, valid until it is next resolved.
  std::span<const View> resolve(const Instruction& instruction) const {
    std::vector<View>& operands = instruction.resolved;
    if (operands.empty()) {
      operands = instruction.inputs;
      operands.insert(operands.end(), instruction.outputs.begin(), instruction.outputs.end());
    }
    View* operand = operands.data();
    for (const std::vector<View>* views : {&instruction.inputs, &instruction.outputs}) {
      for (const View& view : *views) {
        if (view.present()) operand->data = addresses[buffer_of(view)] + offset_of(view);
        if (view.literal_slot >= 0) *operand = scalars[view.literal_slot];
        ++operand;
      }
    }
    return operands;
  }
};

/// Runs instructions in order. Each adds one to `done`, for a caller that catches an error.
void run_all(std::span<const Instruction> instructions, const Bindings& bindings, int& done);

}  // namespace spool::graph
