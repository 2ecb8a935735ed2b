#pragma once

#include <span>
#include <vector>

#include "src/graph/graph.h"

namespace spool::graph {

/// What one run of a plan works on.
struct Bindings {
  std::vector<std::byte*> addresses;  ///< By buffer: where its offset 0 is.
  std::vector<View> scalars;          ///< By literal slot: a literal, or one element on the device.

  /// Sets `operands` to an instruction's inputs and outputs, at their real addresses.
  void resolve(const Instruction& instruction, std::vector<View>& operands) const {
    operands.assign(instruction.inputs.begin(), instruction.inputs.end());
    operands.insert(operands.end(), instruction.outputs.begin(), instruction.outputs.end());
    for (View& view : operands) {
      if (view.present()) {
        view.data = addresses[buffer_of(view)] + offset_of(view);
      } else if (view.literal_slot >= 0) {
        view = scalars[view.literal_slot];
      }
    }
  }
};

/// Runs instructions in order. `done` counts them, for a caller that catches an error.
void run_all(std::span<const Instruction> instructions, const Bindings& bindings, int& done);

}  // namespace spool::graph
