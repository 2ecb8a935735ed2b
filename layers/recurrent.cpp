#include "spool/nn/recurrent.h"

#include <utility>

#include "layers/initial_values.h"
#include "spool/grad_mode.h"
#include "spool/ops/joining.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/recurrent/recurrent.h"

namespace spool::nn {

Recurrent::Recurrent(std::string name, Cell cell, int64_t input_size, int64_t hidden_size,
                     const RecurrentOptions& options)
    : Hookable(Signature::other),
      name_(std::move(name)),
      cell_(cell),
      input_size_(positive(name_, "input_size", input_size)),
      hidden_size_(positive(name_, "hidden_size", hidden_size)),
      options_(options) {
  positive(name_, "num_layers", options.num_layers);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail(name_, "dropout must be from 0 to 1, not {}", options.dropout);
  if (options.dropout > 0 && options.num_layers == 1) fail(name_, "dropout acts between layers, but there is only one");
  const bool projects = options.proj_size != 0;
  if (projects && cell != Cell::lstm) fail(name_, "only an LSTM takes a proj_size");
  if (options.proj_size < 0 || options.proj_size >= hidden_size)
    fail(name_, "proj_size must be from 0 to below the hidden size, {}, but is {}", hidden_size, options.proj_size);
  const int directions = options.bidirectional ? 2 : 1;
  const int64_t rows = gate_count(cell) * hidden_size;
  for (int layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto declare = [&](std::string_view stem, const Shape& shape, bool wanted = true) {
        const Tensor initial = wanted ? uniform_for_fan(shape, hidden_size) : Tensor();
        return &param(fmt::format("{}_l{}{}", stem, layer, direction == 1 ? "_reverse" : ""), initial);
      };
      weights_.push_back({declare("weight_ih", {rows, layer == 0 ? input_size : directions * output_size()}),
                          declare("weight_hh", {rows, output_size()}), declare("bias_ih", {rows}, options.bias),
                          declare("bias_hh", {rows}, options.bias),
                          declare("weight_hr", {options.proj_size, hidden_size}, projects)});
    }
  }
}

Tensor Recurrent::broadcast_state(const Tensor& state, const Tensor& sequence, int64_t size) const {
  if (!state.defined()) return state;
  const Shape shape{std::ssize(weights_), sequence.size(1 - time_axis()), size};
  if (!broadcasts_to(state.shape(), shape)) {
    fail(name_, "the state {} does not broadcast to {}, which is [layers * directions, batch, hidden]", state.shape(),
         shape);
  }
  const Tensor converted = for_matmul(state);
  require_same_dtype(name_, sequence, converted);
  return converted.expand(shape);
}

std::array<Tensor, 3> Recurrent::run(const Tensor& input, const Tensor& h, const Tensor& c,
                                     const Tensor& lengths) const {
  std::array<Tensor, 3> results;
  const Tensor output = with_hooks(input, [&](const Tensor& x) { return (results = run_layers(x, h, c, lengths))[0]; });
  return {output, results[1], results[2]};
}

std::array<Tensor, 3> Recurrent::run_layers(const Tensor& input, const Tensor& h, const Tensor& c,
                                            const Tensor& lengths) const {
  const Tensor sequence = for_matmul(input);
  if (sequence.dim() != 3 || sequence.size(2) != input_size_ || sequence.size(time_axis()) == 0) {
    fail(name_, "the input must be [{}, {}] with at least one step, but has shape {}",
         options_.batch_first ? "batch, time" : "time, batch", input_size_, sequence.shape());
  }

  common_device(name_, std::array{sequence, *weights_[0][0], h, c});
  const std::array initial{broadcast_state(h, sequence, output_size()), broadcast_state(c, sequence, hidden_size_)};

  const int directions = options_.bidirectional ? 2 : 1;
  const bool stacked = options_.num_layers > 1;
  Tensor x = options_.batch_first ? sequence.transpose(0, 1) : sequence;
  std::vector<RecurrentWeights> all_weights;
  all_weights.reserve(weights_.size());
  for (const auto& each : weights_) {
    all_weights.push_back(
        {for_matmul(*each[0]), for_matmul(*each[1]), for_matmul(*each[2]), for_matmul(*each[3]), for_matmul(*each[4])});
    require_same_dtype(name_, sequence, all_weights.back().weight_ih);
  }
  const auto as_given = [&](const Tensor& output) { return options_.batch_first ? output.transpose(0, 1) : output; };
  if (stacked && options_.proj_size == 0 && (options_.dropout == 0 || !is_training())) {
    const int layers = static_cast<int>(options_.num_layers);
    const Tensors results = stacked_layers(cell_, x, all_weights, layers, initial[0], initial[1], lengths);
    if (!results.empty()) return {as_given(results[0]), results[1], results[2]};
  }

  Tensors last_h;
  Tensors last_c;
  for (int first = 0; first < std::ssize(weights_); first += directions) {
    if (first > 0) x = dropout(x, {.p = options_.dropout, .training = is_training()});
    const auto weights = std::span(all_weights).subspan(first, directions);
    const auto part = [&](const Tensor& state) {
      return state.defined() && stacked ? state.slice(0, first, first + directions) : state;
    };
    const Tensors results = options_.proj_size > 0
                                ? projected_lstm_layer(x, weights, part(initial[0]), part(initial[1]), lengths)
                                : recurrent_layer(cell_, x, weights, part(initial[0]), part(initial[1]), lengths);
    x = results[0];
    last_h.push_back(results[1]);
    last_c.push_back(results[2]);
  }
  const auto joined = [&](const Tensors& states) { return stacked && states[0].defined() ? cat(states) : states[0]; };
  return {as_given(x), joined(last_h), joined(last_c)};
}

auto SingleStateRecurrent::operator()(const Tensor& sequence, const State& h, const SequenceOptions& options) const
    -> Result<Tensor> {
  const auto [output, last_h, none] = run(sequence, h, {}, options.lengths);
  return {output, last_h};
}

auto SingleStateRecurrent::operator()(const Tensors& steps, const State& h, const SequenceOptions& options) const
    -> Result<Tensors> {
  const auto [output, last_h] = (*this)(stack(steps, time_axis()), h, options);
  return {unbind(output, time_axis()), last_h};
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : SingleStateRecurrent(
          "RNN", options.nonlinearity == Nonlinearity::tanh ? Cell::tanh : Cell::relu, input_size, hidden_size,
          {options.num_layers, options.bias, options.batch_first, options.dropout, options.bidirectional}) {
  constructed_from<RNN>(input_size, hidden_size, options);
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : SingleStateRecurrent("GRU", Cell::gru, input_size, hidden_size, options) {
  constructed_from<GRU>(input_size, hidden_size, options);
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("LSTM", Cell::lstm, input_size, hidden_size, options) {
  constructed_from<LSTM>(input_size, hidden_size, options);
}

auto LSTM::operator()(const Tensor& sequence, const State& state, const SequenceOptions& options) const
    -> Result<Tensor> {
  const auto [output, h, c] = run(sequence, state.h, state.c, options.lengths);
  return {output, h, c};
}

auto LSTM::operator()(const Tensors& steps, const State& state, const SequenceOptions& options) const
    -> Result<Tensors> {
  const auto [output, h, c] = (*this)(stack(steps, time_axis()), state, options);
  return {unbind(output, time_axis()), h, c};
}

LSTMState detach(const LSTMState& state) {
  const auto each = [](const Tensor& tensor) { return tensor.defined() ? spool::detach(tensor) : tensor; };
  return {each(state.h), each(state.c)};
}

}  // namespace spool::nn
