#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "src/dispatch/context.h"
#include "src/ops/recurrent/recurrent.h"

// An LSTM whose hidden state passes through a further matmul at each step. No kernel has such steps, so only the
// inputs' matmul covers the whole sequence, and the steps are elementary ops, which `compile` fuses.

namespace spool {
namespace {

struct State {
  Tensor hidden;
  Tensor cell;
};

/// Gives the output, and leaves the last state in `state`.
Tensor run_direction(const Tensor& x, const RecurrentWeights& weights, const Tensor& active, bool reverse,
                     State& state) {
  const Tensor bias = weights.bias_ih.defined() ? weights.bias_ih + weights.bias_hh : Tensor();
  const Tensors from_input = unbind(linear(x, weights.weight_ih, bias));
  Tensors outputs(from_input.size());
  for (int64_t step = 0; step < std::ssize(outputs); ++step) {
    const int64_t time = reverse ? std::ssize(outputs) - 1 - step : step;
    const CellStep<Tensor> next =
        step_cell(Cell::lstm, from_input[time], linear(state.hidden, weights.weight_hh), state.hidden, state.cell);
    const auto advanced = [&](const Tensor& now, const Tensor& before) {
      return active.defined() ? where(active[time], now, before) : now;
    };
    state = {advanced(linear(next.hidden, weights.weight_hr), state.hidden), advanced(next.cell, state.cell)};
    outputs[time] = state.hidden;
  }
  return stack(outputs);
}

}  // namespace

Tensors projected_lstm_layer(const Tensor& x, std::span<const RecurrentWeights> directions,
                             const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths) {
  const OriginScope origin("recurrent_layer");
  const Tensor active = lengths.defined() ? active_steps(lengths, x) : Tensor();
  const auto masked = [&](const Tensor& sequence) { return active.defined() ? where(active, sequence, 0) : sequence; };
  const Tensor input = masked(x);
  Tensors outputs;
  Tensors last_hidden;
  Tensors last_cell;
  for (int direction = 0; const RecurrentWeights& weights : directions) {
    const auto initial = [&](const Tensor& given, int64_t size) {
      return given.defined() ? given[direction] : zeros({x.size(1), size}, {x.dtype(), x.device()});
    };
    State state{initial(initial_hidden, weights.weight_hr.size(0)), initial(initial_cell, weights.weight_hr.size(1))};
    outputs.push_back(run_direction(input, weights, active, direction++ == 1, state));
    last_hidden.push_back(state.hidden);
    last_cell.push_back(state.cell);
  }
  return {masked(cat(outputs, 2)), stack(last_hidden), stack(last_cell)};
}

}  // namespace spool
