#include "src/ops/recurrent/rnn_kernels.h"

#include "src/ir/staging.h"

// In the stepwise algorithm, only what has to go step by step does. Projecting the inputs, and the gradients for the
// weights, are matmuls over the whole sequence, which the passes of `compile` can see.

namespace spool {
namespace {

using ir::kFirstWeight, ir::kInitialCell, ir::kInitialHidden, ir::kLengths, ir::kSequence, ir::kWeightsPerDirection;

struct Weights {
  Weights(std::span<const View> by_input, int direction)
      : Weights(&by_input[kFirstWeight + direction * kWeightsPerDirection]) {}
  explicit Weights(const View* own) : input(own[0]), state(own[1]), input_bias(own[2]), state_bias(own[3]) {}

  const View& input;
  const View& state;
  const View& input_bias;
  const View& state_bias;
};

/// One direction of a layer whose operands are given.
class Direction {
 public:
  Direction(KernelSink& sink, const ir::RnnSizes& sizes, std::span<const View> inputs, std::span<const View> outputs,
            int index)
      : sink_(sink), sizes_(sizes), outputs_(outputs), index_(index), weights_(inputs, index) {
    steps_ = {.kind = sizes.kind,
              .reverse = index == 1,
              .weight = weights_.state,
              .active = inputs[kLengths],
              .initial_hidden = state_or_zeros(inputs[kInitialHidden]),
              .initial_cell = sizes.kind == Cell::lstm ? state_or_zeros(inputs[kInitialCell]) : View(),
              .hidden = own_columns(outputs[kRnnOutput]),
              .cell = own(outputs[kCells]),
              .activations = own(outputs[kActivations])};
  }

  /// `x` is [time * batch, features], here and below.
  void forward(const View& x) {
    // A GRU's reset gate multiplies the recurrent bias; in the other cells the two biases simply add up.
    View bias = weights_.input_bias;
    if (sizes_.kind == Cell::gru || !bias.present()) {
      steps_.bias = weights_.state_bias;
    } else if (weights_.state_bias.present()) {
      bias = sink_.scratch(bias.dtype, bias.shape);
      sink_.map(Program::of(Formula::add), {weights_.input_bias, weights_.state_bias, bias});
    }
    steps_.projected = gates();
    sink_.emit(ir::Matmul{x, weights_.input.transposed(), bias, as_rows(steps_.projected)});
    sink_.emit(steps_);

    const int64_t last = steps_.reverse ? 0 : sizes_.time - 1;
    sink_.copy(steps_.hidden.select(0, last), own(outputs_[kLastHidden]));
    if (steps_.cell.present()) sink_.copy(steps_.cell.select(0, last), own(outputs_[kLastCell]));
  }

  /// The gradient for `x` is written by the first direction, and added to by the second. It may be absent.
  void backward(const View& x, std::span<const View> given, std::span<const View> grads, const View& x_grad) {
    const auto state_grad = [&](const View& all) { return all.present() ? own(all) : state(); };
    const ir::RnnStepsGrad kernel{.steps = steps_,
                                  .hidden = own_columns(given[kRnnOutput]),
                                  .last_hidden = own(given[kLastHidden]),
                                  .last_cell = own(given[kLastCell]),
                                  .from_input = gates(),
                                  .from_state = sizes_.kind == Cell::gru ? gates() : View(),
                                  .initial_hidden = state_grad(grads[kInitialHidden]),
                                  .initial_cell = sizes_.kind == Cell::lstm ? state_grad(grads[kInitialCell]) : View()};
    sink_.emit(kernel);

    const View from_input = as_rows(kernel.from_input);
    const View from_state = as_rows(kernel.state_share());
    const Weights wanted(grads, index_);
    if (wanted.state.present()) sink_.emit(ir::Matmul{from_state.transposed(), previous_states(), {}, wanted.state});
    if (x_grad.present()) {
      const View part = index_ == 0 ? x_grad : sink_.scratch(x_grad.dtype, x_grad.shape);
      sink_.emit(ir::Matmul{from_input, weights_.input, {}, part});
      if (index_ > 0) sink_.map(Program::of(Formula::add), {x_grad, part, x_grad});
    }
    if (wanted.input.present()) sink_.emit(ir::Matmul{from_input.transposed(), x, {}, wanted.input});
    if (wanted.input_bias.present()) sum_rows(from_input, wanted.input_bias);
    if (!wanted.state_bias.present()) return;
    const bool is_at_hand = wanted.input_bias.present() && !kernel.from_state.present();
    is_at_hand ? sink_.copy(wanted.input_bias, wanted.state_bias) : sum_rows(from_state, wanted.state_bias);
  }

 private:
  View own(const View& by_direction) const { return by_direction.present() ? by_direction.select(0, index_) : View(); }
  View own_columns(const View& all) const {
    return all.present() ? all.narrow(2, index_ * sizes_.hidden, sizes_.hidden) : View();
  }

  static View as_rows(const View& sequence) {
    return sequence.reshape({sequence.shape[0] * sequence.shape[1], sequence.shape[2]});
  }

  View gates() { return sink_.scratch(sizes_.dtype, {sizes_.time, sizes_.batch, weights_.state.shape[0]}); }
  View state() { return sink_.scratch(sizes_.dtype, {sizes_.batch, sizes_.hidden}); }

  View state_or_zeros(const View& all) {
    if (all.present()) return own(all);
    const View zeros = state();
    sink_.fill(zeros, 0);
    return zeros;
  }

  /// The state that each step started from, as rows.
  View previous_states() {
    const View all = sink_.scratch(sizes_.dtype, steps_.hidden.shape);
    const int64_t later = sizes_.time - 1;
    const int shift = steps_.reverse ? 0 : 1;
    sink_.copy(steps_.initial_hidden, all.select(0, steps_.reverse ? later : 0));
    sink_.copy(steps_.hidden.narrow(0, 1 - shift, later), all.narrow(0, shift, later));
    // A step past a sequence's end has no gradient, whatever state passes through it.
    if (steps_.active.present()) sink_.map(Program::of(Formula::where), {steps_.active, all, View::of(0), all});
    return as_rows(all);
  }

  void sum_rows(const View& rows, const View& total) {
    sink_.emit(ir::Reduction{{Program::identity(), arithmetic_type(total.dtype), rows.shape, {rows, total}}});
  }

  KernelSink& sink_;
  const ir::RnnSizes& sizes_;
  std::span<const View> outputs_;
  int index_;
  Weights weights_;
  ir::RnnSteps steps_;
};

Shape rows_of(const ir::RnnSizes& sizes) { return {sizes.time * sizes.batch, sizes.features}; }

Views copy_of(std::span<const View> views) { return {views.begin(), views.end()}; }

}  // namespace

void emit_rnn(const Launch& launch) {
  const auto& algorithm = launch.attributes.as<ir::RnnAlgorithm>();
  const std::span<const View> out = launch.outputs;
  if (algorithm.number != ir::RnnAlgorithm::kStepwise) {
    return launch.emit(ir::RnnLayer{
        algorithm, copy_of(launch.inputs), {out[kRnnOutput], out[kLastHidden], out[kLastCell]}, out[kReserve]});
  }
  const View x = reshaped_input(launch.sink, launch.inputs[kSequence], rows_of(algorithm.sizes));
  for (int index = 0; index < algorithm.sizes.directions; ++index)
    Direction(launch.sink, algorithm.sizes, launch.inputs, out, index).forward(x);
}

void emit_rnn_grad(const Launch& launch) {
  const auto& [algorithm, wanted] = launch.attributes.as<RnnGradSettings>();
  const std::span<const View> grads = launch.outputs;
  const std::span<const View> inputs = launch.inputs.first(grads.size());
  const std::span<const View> outputs = launch.inputs.subspan(grads.size(), kRnnOutputs);
  const std::span<const View> given = launch.inputs.last(3);

  if (algorithm.sizes.batch == 0) {
    for (const View& grad : grads) {
      if (grad.present()) launch.sink.fill(grad, 0);
    }
    return;
  }
  if (algorithm.number != ir::RnnAlgorithm::kStepwise) {
    return launch.emit(ir::RnnLayer{algorithm,
                                    copy_of(inputs),
                                    {outputs[kRnnOutput], {}, {}},
                                    outputs[kReserve],
                                    {given[kRnnOutput], given[kLastHidden], given[kLastCell]},
                                    copy_of(grads)});
  }
  const View x = reshaped_input(launch.sink, inputs[kSequence], rows_of(algorithm.sizes));
  const View x_grad = (wanted >> kSequence & 1U) != 0 ? grads[kSequence].reshape(x.shape) : View();
  for (int index = 0; index < algorithm.sizes.directions; ++index)
    Direction(launch.sink, algorithm.sizes, inputs, outputs, index).backward(x, given, grads, x_grad);
}

}  // namespace spool
