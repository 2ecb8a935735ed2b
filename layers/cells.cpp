#include "spool/nn/cells.h"

#include "layers/initial_values.h"
#include "spool/ops/matmul.h"
#include "src/dispatch/export_mode.h"
#include "src/ops/recurrent/recurrent.h"

namespace spool::nn {
namespace {

Tensor initial(bool wanted, Cell cell, int64_t hidden_size, Shape shape) {
  shape.insert(0, gate_count(cell) * positive("recurrent cell", "hidden_size", hidden_size));
  return wanted ? uniform_for_fan(shape, hidden_size) : Tensor();
}

}  // namespace

RecurrentCell::RecurrentCell(Cell cell, int64_t input_size, int64_t hidden_size, bool bias)
    : Hookable(Signature::other),
      weight_ih(
          param("weight_ih", initial(true, cell, hidden_size, {positive("recurrent cell", "input_size", input_size)}))),
      weight_hh(param("weight_hh", initial(true, cell, hidden_size, {hidden_size}))),
      bias_ih(param("bias_ih", initial(bias, cell, hidden_size, {}))),
      bias_hh(param("bias_hh", initial(bias, cell, hidden_size, {}))),
      cell_(cell) {}

LSTMState RecurrentCell::step(const Tensor& x, const LSTMState& state) const {
  LSTMState next;
  const Tensor h = with_hooks(x, [&](const Tensor& input) { return (next = next_state(input, state)).h; });
  return {h, next.c};
}

LSTMState RecurrentCell::next_state(const Tensor& x, const LSTMState& state) const {
  if (x.dim() != 2)
    fail("recurrent cell", "the input must be [batch, {}], but has shape {}", weight_ih.size(1), x.shape());
  const Shape shape{x.size(0), weight_hh.size(1)};
  const auto whole = [&](const Tensor& given) {
    if (!given.defined()) return zeros(shape, {weight_hh.dtype(), x.device()});
    if (!broadcasts_to(given.shape(), shape))
      fail("recurrent cell", "the state {} does not broadcast to {}", given.shape(), shape);
    return at_every_size(given.shape() == shape) ? given : given.expand(shape);
  };
  const Tensor h = whole(state.h);
  const CellStep<Tensor> next = step_cell(cell_, linear(x, weight_ih, bias_ih), linear(h, weight_hh, bias_hh), h,
                                          cell_ == Cell::lstm ? whole(state.c) : Tensor());
  return {next.hidden, next.cell};
}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options)
    : RecurrentCell(options.nonlinearity == Nonlinearity::tanh ? Cell::tanh : Cell::relu, input_size, hidden_size,
                    options.bias) {
  constructed_from<RNNCell>(input_size, hidden_size, options);
}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(Cell::gru, input_size, hidden_size, options.bias) {
  constructed_from<GRUCell>(input_size, hidden_size, options);
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(Cell::lstm, input_size, hidden_size, options.bias) {
  constructed_from<LSTMCell>(input_size, hidden_size, options);
}

}  // namespace spool::nn
