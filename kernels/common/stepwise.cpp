#include "kernels/common/stepwise.h"

#include <optional>
#include <vector>

#include "src/ir/staging.h"
#include "src/runtime/pack_cache.h"

namespace spool {
namespace {

/// Which times a loop visits.
struct Times {
  int64_t first;
  int64_t direction;
  int64_t count;

  /// Those entries of a [time, ...] view, each shifted by `shift`.
  View of(const View& sequence, int64_t shift) const {
    View steps = sequence.narrow(0, first + shift, count);
    steps.strides[0] *= direction;
    return steps;
  }
};

/// Builds a step's program together with its operands, and moves those along the sequence.
class StepProgram {
 public:
  /// An input that is [time, batch, ...] moves with the step; any other stays where it is.
  Value read(const View& view, int64_t time_shift = 0) {
    inputs_.push_back({view, time_shift});
    return builder_.add_input();
  }

  void write(const View& view, Value value) {
    outputs_.push_back({view, 0});
    results_.push_back(value);
  }

  void run(Runner& runner, int64_t time) {
    if (!kernel_) finish();
    Views& operands = kernel_->as<ir::Pointwise>()->operands;
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const auto& [view, time_shift] = inputs_[index];
      if (is_sequence(view))
        operands[index].data = view.data + (time + time_shift) * view.strides[0] * size_of(view.dtype);
    }
    if (!executable_) executable_ = runner.backend().prepare(*kernel_, Runs::often);
    runner.run(executable_, *kernel_);
  }

  /// `left` is read one step behind.
  StepLoop loop(const Times& times, const View& left, const View& right, const View& product) {
    if (!kernel_) finish();
    StepLoop loop{times.of(left, -times.direction), right, product, *kernel_->program()->program, {}};
    for (const auto& [view, time_shift] : inputs_)
      loop.operands.push_back(is_sequence(view) ? times.of(view, time_shift) : view);
    return loop;
  }

 private:
  struct Binding {
    View view;
    int64_t time_shift;
  };

  static bool is_sequence(const View& view) { return view.shape.size() == 3; }

  void finish() {
    inputs_.insert(inputs_.end(), outputs_.begin(), outputs_.end());
    Views operands;
    for (const Binding& each : inputs_) operands.push_back(is_sequence(each.view) ? each.view.select(0, 0) : each.view);
    kernel_ = ir::Pointwise::map(builder_.finish(results_), std::move(operands));
  }

  ProgramBuilder builder_;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
  std::vector<Value> results_;
  std::optional<ir::Kernel> kernel_;
  Executable executable_;
};

/// The matmul of each step, for which the weight is packed once.
class StepMatmul {
 public:
  /// `like` is one of the left-hand sides.
  StepMatmul(Runner& runner, const View& like, const View& weight, const View& out)
      : runner_(runner), own_packs_(weight.dense_bytes()), kernel_(ir::Matmul{like, weight, {}, out}) {
    if (weight.packs == nullptr) kernel_.weight()->packs = &own_packs_;
    executable_ = runner.backend().prepare(kernel_, Runs::often);
  }

  void operator()(const View& left) {
    View& usual = kernel_.as<ir::Matmul>()->a;
    if (left.strides != usual.strides)
      return runner_.emit(ir::Matmul{left, *kernel_.weight(), {}, kernel_.as<ir::Matmul>()->out});
    usual.data = left.data;
    runner_.run(executable_, kernel_);
  }

 private:
  Runner& runner_;
  PackCache own_packs_;
  ir::Kernel kernel_;
  Executable executable_;
};

/// One gate's block of a view whose last axis holds several.
View block(const ir::RnnSteps& steps, const View& view, int index) {
  const int64_t size = steps.weight.shape[1];
  return view.narrow(view.shape.size() - 1, index * size, size);
}

int64_t time_of(const ir::RnnSteps& steps, int64_t step) {
  return steps.reverse ? steps.hidden.shape[0] - 1 - step : step;
}

/// Reads the state that a step starts from.
Value read_previous(StepProgram& program, const ir::RnnSteps& steps, bool first_step, const View& initial,
                    const View& sequence) {
  return first_step ? program.read(initial) : program.read(sequence, steps.reverse ? 1 : -1);
}

void build_forward(StepProgram& program, const ir::RnnSteps& r, const View& from_state, bool first_step) {
  Gates<Value> input_gates;
  Gates<Value> state_gates;
  for (int gate = 0; gate < gate_count(r.kind); ++gate) {
    input_gates[gate] = program.read(block(r, r.projected, gate));
    state_gates[gate] = program.read(block(r, from_state, gate));
    if (r.bias.present()) state_gates[gate] = state_gates[gate] + program.read(block(r, r.bias, gate));
  }
  const bool masked = r.active.present();
  const bool has_cell = r.kind == Cell::lstm;
  const Value active = masked ? program.read(r.active) : Value();
  const Value hidden =
      masked || r.kind == Cell::gru ? read_previous(program, r, first_step, r.initial_hidden, r.hidden) : Value();
  const Value cell = has_cell ? read_previous(program, r, first_step, r.initial_cell, r.cell) : Value();

  const CellStep<Value> next = cell_step(r.kind, input_gates, state_gates, hidden, cell);
  for (int index = 0; r.activations.present() && index < activation_count(r.kind); ++index) {
    program.write(block(r, r.activations, index), next.activations[index]);
  }
  if (has_cell) program.write(r.cell, masked ? where(active, next.cell, cell) : next.cell);
  program.write(r.hidden, masked ? where(active, next.hidden, hidden) : next.hidden);
}

struct StepGradients {
  Gates<Value> from_input = {};
  Gates<Value> from_state = {};      ///< GRU only.
  std::optional<Value> hidden = {};  ///< For the previous hidden state, apart from what passes through the weights.
  Value cell = {};
};

StepGradients differentiate_step(StepProgram& program, const ir::RnnSteps& r, bool first_step, Value hidden_grad,
                                 Value cell_grad) {
  Gates<Value> kept;
  for (int index = 0; index < activation_count(r.kind); ++index)
    kept[index] = program.read(block(r, r.activations, index));
  if (r.kind == Cell::lstm) {
    const auto [input, forget, candidate, output] = kept;
    const Value previous = read_previous(program, r, first_step, r.initial_cell, r.cell);
    const Value squashed = tanh(program.read(r.cell));
    const Value total = cell_grad + hidden_grad * output * (1 - square(squashed));
    return {.from_input = {total * input * candidate * (1 - input), total * forget * previous * (1 - forget),
                           total * input * (1 - square(candidate)), hidden_grad * output * squashed * (1 - output)},
            .cell = total * forget};
  }
  if (r.kind == Cell::gru) {
    const auto [reset, update, candidate, state_share] = kept;
    const Value previous = read_previous(program, r, first_step, r.initial_hidden, r.hidden);
    const Value candidate_grad = hidden_grad * (1 - update) * (1 - square(candidate));
    const Value reset_grad = candidate_grad * reset * state_share * (1 - reset);
    const Value update_grad = hidden_grad * (1 - update) * update * (previous - candidate);
    return {{reset_grad, update_grad, candidate_grad},
            {reset_grad, update_grad, candidate_grad * reset},
            hidden_grad * update};
  }
  const Value hidden = program.read(r.hidden);
  return {{r.kind == Cell::tanh ? hidden_grad * (1 - square(hidden)) : where(hidden == 0, 0, hidden_grad)}};
}

/// Whether some of the hidden state's gradient reaches the previous step without passing through the weights.
bool has_bypass(const ir::RnnSteps& r) { return r.kind == Cell::gru || r.active.present(); }

// The running gradients for the state live in `g.initial_hidden` (the bypass), `through_weights` and `g.initial_cell`.
void build_backward(StepProgram& program, const ir::RnnStepsGrad& g, const View& through_weights, bool first_step) {
  const ir::RnnSteps& r = g.steps;
  Value hidden_grad = program.read(through_weights);
  if (has_bypass(r)) hidden_grad = hidden_grad + program.read(g.initial_hidden);
  if (g.hidden.present()) hidden_grad = hidden_grad + program.read(g.hidden);
  const Value cell_grad = r.kind == Cell::lstm ? program.read(g.initial_cell) : Value();
  const StepGradients step = differentiate_step(program, r, first_step, hidden_grad, cell_grad);

  const Value active = r.active.present() ? program.read(r.active) : Value();
  const auto if_active = [&](Value value, Term otherwise) {
    return r.active.present() ? where(active, value, otherwise) : value;
  };
  if (r.kind == Cell::lstm) program.write(g.initial_cell, if_active(step.cell, cell_grad));
  if (has_bypass(r)) {
    program.write(g.initial_hidden, step.hidden ? if_active(*step.hidden, hidden_grad) : where(active, 0, hidden_grad));
  }
  for (int gate = 0; gate < gate_count(r.kind); ++gate) {
    program.write(block(r, g.from_input, gate), if_active(step.from_input[gate], 0));
    if (r.kind == Cell::gru) program.write(block(r, g.from_state, gate), if_active(step.from_state[gate], 0));
  }
}

void narrow_each(std::initializer_list<View*> views, int64_t first, int64_t count) {
  for (View* view : views) {
    if (view->present()) *view = view->narrow(view->shape.size() - 2, first, count);
  }
}

View or_zero(const View& view) { return view.present() ? view : View::of(0); }

}  // namespace

void run_stepwise(const ir::RnnSteps& r, Runner& runner, const LoopKernel& at_once) {
  const View initial = staged_input(runner, r.initial_hidden);
  const View from_state = runner.scratch(r.hidden.dtype, {r.hidden.shape[1], r.weight.shape[0]});
  StepMatmul multiply(runner, r.hidden.select(0, 0), r.weight.transposed(), from_state);
  StepProgram first;
  StepProgram later;
  const int64_t steps = r.hidden.shape[0];
  build_forward(first, r, from_state, true);
  if (steps > 1) build_forward(later, r, from_state, false);

  for (int64_t step = 0; step < steps; ++step) {
    if (step == 1 && at_once) {
      const Times rest{time_of(r, 1), r.reverse ? -1 : 1, steps - 1};
      if (at_once(later.loop(rest, r.hidden, r.weight.transposed(), from_state))) return;
    }
    multiply(step == 0 ? initial : r.hidden.select(0, time_of(r, step - 1)));
    (step == 0 ? first : later).run(runner, time_of(r, step));
  }
}

void run_stepwise(const ir::RnnStepsGrad& g, Runner& runner, const LoopKernel& at_once) {
  const ir::RnnSteps& r = g.steps;
  const View through_weights = runner.scratch(r.hidden.dtype, g.initial_hidden.shape);
  StepMatmul multiply(runner, g.state_share().select(0, 0), r.weight, through_weights);
  runner.copy(or_zero(g.last_hidden), through_weights);
  runner.fill(g.initial_hidden, 0);
  if (r.kind == Cell::lstm) runner.copy(or_zero(g.last_cell), g.initial_cell);
  StepProgram first;
  StepProgram later;
  build_backward(first, g, through_weights, true);
  build_backward(later, g, through_weights, false);

  const int64_t last = r.hidden.shape[0] - 1;
  for (int64_t step = last; step >= 0; --step) {
    (step == 0 ? first : later).run(runner, time_of(r, step));
    if (step == last && step > 1 && at_once) {
      const Times middle{time_of(r, last - 1), r.reverse ? 1 : -1, last - 1};
      if (at_once(later.loop(middle, g.state_share(), r.weight, through_weights))) step = 1;
    }
    multiply(g.state_share().select(0, time_of(r, step)));
  }
  runner.map(Program::of(Formula::add), {g.initial_hidden, through_weights, g.initial_hidden});
}

ir::RnnSteps narrow_batch(ir::RnnSteps r, int64_t first, int64_t count) {
  narrow_each({&r.projected, &r.active, &r.initial_hidden, &r.initial_cell, &r.hidden, &r.cell, &r.activations}, first,
              count);
  return r;
}

ir::RnnStepsGrad narrow_batch(ir::RnnStepsGrad g, int64_t first, int64_t count) {
  g.steps = narrow_batch(g.steps, first, count);
  narrow_each(
      {&g.hidden, &g.last_hidden, &g.last_cell, &g.from_input, &g.from_state, &g.initial_hidden, &g.initial_cell},
      first, count);
  return g;
}

}  // namespace spool
