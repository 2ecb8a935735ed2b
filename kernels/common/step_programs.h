#pragma once

#include <vector>

#include "src/ir/kernels/rnn.h"
#include "src/ir/program.h"

// The pointwise part of a recurrent layer's step, in both passes.

namespace spool {

/// A program on [batch, hidden], and where its operands are to be found.
struct StepProgram {
  /// The operands of the two kernels, in the order in which a loop looks them up.
  enum class Source : std::uint8_t {
    product,  ///< Of the step's matmul.
    projected,
    bias,
    active,
    initial_hidden,
    initial_cell,
    hidden,
    cell,
    activations,
    hidden_grad,
    from_input,
    from_state,
    bypass_grad,  ///< What reaches the previous hidden state without passing through the weights.
    cell_grad,
  };

  struct Operand {
    Source source;
    int block = -1;  ///< Which gate's block of the last axis, or -1 for all of it.
    bool is_from_previous_step = false;
  };

  Program program;
  std::vector<Operand> operands;  ///< The inputs, then the outputs.
};

// Each is built once, and lasts as long as the calling thread. The first step is the one that reads the initial state.
const StepProgram& step_program(const ir::RnnSteps& steps, bool is_first_step);
const StepProgram& step_program(const ir::RnnStepsGrad& gradients, bool is_first_step);

}  // namespace spool
