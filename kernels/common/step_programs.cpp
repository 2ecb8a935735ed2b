#include "kernels/common/step_programs.h"

#include <map>
#include <optional>

#include "src/base/per_thread.h"

namespace spool {
namespace {

using enum StepProgram::Source;

/// All that a step's program depends on.
struct Variant {
  Cell kind;
  bool is_first_step;
  bool is_masked;
  bool has_bias = false;
  bool keeps_activations = false;
  bool is_backward = false;
  bool has_hidden_grad = false;

  auto operator<=>(const Variant&) const = default;
};

class StepBuilder {
 public:
  explicit StepBuilder(const Variant& variant) : variant_(variant) {}

  StepProgram build() {
    variant_.is_backward ? backward() : forward();
    inputs_.insert(inputs_.end(), outputs_.begin(), outputs_.end());
    return {builder_.finish(results_), std::move(inputs_)};
  }

 private:
  struct Gradients {
    Gates<Value> from_input = {};
    Gates<Value> from_state = {};  ///< GRU only.
    std::optional<Value> bypass = {};
    Value cell = {};
  };

  Value read(const StepProgram::Operand& operand) {
    inputs_.push_back(operand);
    return builder_.add_input();
  }

  void write(const StepProgram::Operand& operand, Value value) {
    outputs_.push_back(operand);
    results_.push_back(value);
  }

  /// The state that the step starts from.
  Value read_previous(StepProgram::Source initial, StepProgram::Source sequence) {
    return variant_.is_first_step ? read({initial}) : read({sequence, -1, true});
  }

  void forward() {
    const Cell kind = variant_.kind;
    Gates<Value> input_gates;
    Gates<Value> state_gates;
    for (int gate = 0; gate < gate_count(kind); ++gate) {
      input_gates[gate] = read({projected, gate});
      state_gates[gate] = read({product, gate});
      if (variant_.has_bias) state_gates[gate] = state_gates[gate] + read({bias, gate});
    }
    const bool is_masked = variant_.is_masked;
    const Value is_active = is_masked ? read({active}) : Value();
    const Value old_hidden = is_masked || kind == Cell::gru ? read_previous(initial_hidden, hidden) : Value();
    const Value old_cell = kind == Cell::lstm ? read_previous(initial_cell, cell) : Value();

    const CellStep<Value> next = cell_step(kind, input_gates, state_gates, old_hidden, old_cell);
    for (int index = 0; variant_.keeps_activations && index < activation_count(kind); ++index)
      write({activations, index}, next.activations[index]);
    if (kind == Cell::lstm) write({cell}, is_masked ? where(is_active, next.cell, old_cell) : next.cell);
    write({hidden}, is_masked ? where(is_active, next.hidden, old_hidden) : next.hidden);
  }

  Gradients differentiate(Value grad, Value later_cell_grad) {
    Gates<Value> kept;
    for (int index = 0; index < activation_count(variant_.kind); ++index) kept[index] = read({activations, index});
    if (variant_.kind == Cell::lstm) {
      const auto [input, forget, candidate, output] = kept;
      const Value previous = read_previous(initial_cell, cell);
      const Value squashed = tanh(read({cell}));
      const Value total = later_cell_grad + grad * output * (1 - square(squashed));
      return {.from_input = {total * input * candidate * (1 - input), total * forget * previous * (1 - forget),
                             total * input * (1 - square(candidate)), grad * output * squashed * (1 - output)},
              .cell = total * forget};
    }
    if (variant_.kind == Cell::gru) {
      const auto [reset, update, candidate, state_share] = kept;
      const Value previous = read_previous(initial_hidden, hidden);
      const Value candidate_grad = grad * (1 - update) * (1 - square(candidate));
      const Value reset_grad = candidate_grad * reset * state_share * (1 - reset);
      const Value update_grad = grad * (1 - update) * update * (previous - candidate);
      return {
          {reset_grad, update_grad, candidate_grad}, {reset_grad, update_grad, candidate_grad * reset}, grad * update};
    }
    const Value output = read({hidden});
    return {{variant_.kind == Cell::tanh ? grad * (1 - square(output)) : where(output == 0, 0, grad)}};
  }

  // The product is the share of the hidden state's gradient that has come back through the weights.
  void backward() {
    const Cell kind = variant_.kind;
    const bool has_bypass = kind == Cell::gru || variant_.is_masked;
    Value grad = read({product});
    if (has_bypass) grad = grad + read({bypass_grad});
    if (variant_.has_hidden_grad) grad = grad + read({hidden_grad});
    const Value later_cell_grad = kind == Cell::lstm ? read({cell_grad}) : Value();
    const Gradients step = differentiate(grad, later_cell_grad);

    const Value is_active = variant_.is_masked ? read({active}) : Value();
    const auto if_active = [&](Value value, Term otherwise) {
      return variant_.is_masked ? where(is_active, value, otherwise) : value;
    };
    if (kind == Cell::lstm) write({cell_grad}, if_active(step.cell, later_cell_grad));
    if (has_bypass) write({bypass_grad}, step.bypass ? if_active(*step.bypass, grad) : where(is_active, 0, grad));
    for (int gate = 0; gate < gate_count(kind); ++gate) {
      write({from_input, gate}, if_active(step.from_input[gate], 0));
      if (kind == Cell::gru) write({from_state, gate}, if_active(step.from_state[gate], 0));
    }
  }

  Variant variant_;
  ProgramBuilder builder_;
  std::vector<StepProgram::Operand> inputs_;
  std::vector<StepProgram::Operand> outputs_;
  std::vector<Value> results_;
};

const StepProgram& program_for(const Variant& variant) {
  auto& built = per_thread<std::map<Variant, StepProgram>>();
  const auto found = built.find(variant);
  return (found != built.end() ? found : built.emplace(variant, StepBuilder(variant).build()).first)->second;
}

}  // namespace

const StepProgram& step_program(const ir::RnnSteps& steps, bool is_first_step) {
  return program_for(
      {steps.kind, is_first_step, steps.active.present(), steps.bias.present(), steps.activations.present()});
}

const StepProgram& step_program(const ir::RnnStepsGrad& gradients, bool is_first_step) {
  return program_for({.kind = gradients.steps.kind,
                      .is_first_step = is_first_step,
                      .is_masked = gradients.steps.active.present(),
                      .is_backward = true,
                      .has_hidden_grad = gradients.hidden.present()});
}

}  // namespace spool
