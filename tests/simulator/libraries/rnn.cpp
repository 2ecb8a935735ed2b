#include "tests/simulator/libraries/rnn.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tests/simulator/machine/memory.h"

namespace spool::simulator {
namespace {

using std::int64_t;
using Cell = Rnn::Cell;

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

/// What the reserve holds for one unit at one step.
template <class T>
struct Saved {
  std::array<T, 4> activations;  ///< i, f, g and o; or r, z, n and the state's share of n.
  T cell;
  T hidden;  ///< Read only for the layers before the last, whose outputs the caller does not have.
  std::array<std::array<T, 4>, 2> gate_grads;  ///< For the input's share, and for the state's.
};

/// The operands of a call, on the host.
template <class T>
class Pass {
 public:
  Pass(const Rnn& layer, const RnnCall& call)
      : layer_(layer),
        call_(call),
        width_(layer.gates() * layer.hidden),
        weights_(read<T>(weights(call), layer.device)),
        initial_hidden_(read<T>(state(call.initial_hidden), layer.device)),
        initial_cell_(read<T>(state(call.initial_cell), layer.device)),
        own_reserve_(call.reserve != nullptr ? 0 : layer.reserve_bytes() / sizeof(Saved<T>)),
        reserve_(call.reserve != nullptr
                     ? reinterpret_cast<Saved<T>*>(bytes_at(call.reserve, layer.reserve_bytes(), layer.device))
                     : own_reserve_.data()) {}

  void forward() {
    Sequences sequences = make_sequences(read<T>(inputs(call_.input), layer_.device));
    std::vector<T> hidden = initial_hidden_;
    std::vector<T> cell = initial_cell_;
    for_each_step(false, [&](int pass, int64_t time) {
      const std::vector<T> from_input = project(pass, 0, input_at(sequences, pass, time));
      const std::vector<T> from_state = project(pass, 1, &hidden[pass * layer_.batch * layer_.hidden]);
      for_each_unit(pass, time, [&](const Unit& unit) {
        const auto gate = [&](int index) { return from_input[unit.gate(index)] + from_state[unit.gate(index)]; };
        T& h = hidden[unit.state];
        auto& [first, second, third, fourth] = unit.saved.activations;
        if (layer_.cell == Cell::lstm) {
          unit.saved.activations = {sigmoid(gate(0)), sigmoid(gate(1)), std::tanh(gate(2)), sigmoid(gate(3))};
          unit.saved.cell = cell[unit.state] = second * cell[unit.state] + first * third;
          h = fourth * std::tanh(unit.saved.cell);
        } else if (layer_.cell == Cell::gru) {
          unit.saved.activations = {sigmoid(gate(0)), sigmoid(gate(1)), 0, from_state[unit.gate(2)]};
          third = std::tanh(from_input[unit.gate(2)] + first * fourth);
          h = (1 - second) * third + second * h;
        } else {
          first = h = layer_.cell == Cell::tanh ? std::tanh(gate(0)) : std::fmax(gate(0), T{0});
        }
        output_of(sequences, pass)[unit.output] = unit.saved.hidden = h;
      });
    });
    if (layer_.is_defective) corrupt(sequences.back());
    write(sequences.back(), outputs(call_.output), layer_.device);
    write(hidden, state(call_.last_hidden), layer_.device);
    if (layer_.cell == Cell::lstm) write(cell, state(call_.last_cell), layer_.device);
  }

  void backward_data(const RnnCall& grads) {
    Sequences sequences = saved_sequences();
    Sequences sequence_grads = make_sequences(std::vector<T>(inputs(nullptr).count()));
    sequence_grads.back() = read<T>(outputs(grads.output), layer_.device);
    std::vector<T> hidden_grad = read<T>(state(grads.last_hidden), layer_.device);
    std::vector<T> cell_grad = read<T>(state(grads.last_cell), layer_.device);
    for_each_step(true, [&](int pass, int64_t time) {
      for_each_unit(pass, time, [&](const Unit& unit) {
        const T grad = std::exchange(hidden_grad[unit.state], 0) + output_of(sequence_grads, pass)[unit.output];
        const auto [first, second, third, fourth] = unit.saved.activations;
        auto& [from_input, from_state] = unit.saved.gate_grads;
        if (layer_.cell == Cell::lstm) {
          const T squashed = std::tanh(unit.saved.cell);
          const T total = cell_grad[unit.state] + grad * fourth * (1 - squashed * squashed);
          from_input = {total * third * first * (1 - first), total * earlier_cell(unit, pass) * second * (1 - second),
                        total * first * (1 - third * third), grad * squashed * fourth * (1 - fourth)};
          cell_grad[unit.state] = total * second;
        } else if (layer_.cell == Cell::gru) {
          const T candidate = grad * (1 - second) * (1 - third * third);
          from_input = {candidate * fourth * first * (1 - first),
                        grad * (earlier_hidden(unit, sequences, pass) - third) * second * (1 - second), candidate};
          hidden_grad[unit.state] = grad * second;
        } else {
          from_input = {layer_.cell == Cell::tanh ? grad * (1 - first * first) : (first > 0 ? grad : 0)};
        }
        from_state = from_input;
        if (layer_.cell == Cell::gru) from_state[2] *= first;
        unit.saved.activations.fill(std::numeric_limits<T>::quiet_NaN());
      });
      const std::array results{input_at(sequence_grads, pass, time), &hidden_grad[pass * layer_.batch * layer_.hidden]};
      for (int part = 0; part < 2; ++part) {
        const int64_t depth = layer_.depth(pass, part);
        add_matmul<T>(layer_.batch, depth, width_, {gate_grads(pass, time, part).data(), width_},
                      {&weights_[layer_.matrix_offset(pass, part)], depth}, results.at(part), depth);
      }
    });
    write(sequence_grads[0], inputs(grads.input), layer_.device);
    write(hidden_grad, state(grads.initial_hidden), layer_.device);
    if (layer_.cell == Cell::lstm) write(cell_grad, state(grads.initial_cell), layer_.device);
  }

  void backward_weights() {
    Sequences sequences = saved_sequences();
    for_each_step(false, [&](int pass, int64_t time) {
      std::vector<T> earlier(layer_.batch * layer_.hidden);
      for_each_unit(pass, time, [&](const Unit& unit) {
        earlier[unit.state % earlier.size()] = earlier_hidden(unit, sequences, pass);
      });
      const std::array factors{input_at(sequences, pass, time), earlier.data()};
      for (int part = 0; part < 2; ++part) {
        const std::vector<T> grads = gate_grads(pass, time, part);
        const int64_t depth = layer_.depth(pass, part);
        add_matmul<T>(width_, depth, layer_.batch, {grads.data(), width_, true}, {factors.at(part), depth},
                      &weights_[layer_.matrix_offset(pass, part)], depth);
        for (std::size_t index = 0; layer_.has_biases && index < grads.size(); ++index)
          weights_[layer_.bias_offset(pass, part) + index % width_] += grads[index];
      }
    });
    write(weights_, weights(call_), layer_.device);
  }

 private:
  /// One unit of one sequence at one step, and where it is in the arrays.
  struct Unit {
    int64_t gate(int index) const { return first_gate + index * gate_stride; }

    int64_t state;
    int64_t output;
    int64_t first_gate;
    int64_t gate_stride;
    Saved<T>& saved;
    int64_t earlier;  ///< Its place in the output of the step before; negative at the first.
  };

  /// The input, and then the output of each layer.
  using Sequences = std::vector<std::vector<T>>;

  Array weights(const RnnCall& call) const { return {call.weights, layer_.dtype, {layer_.weight_count()}}; }
  Array inputs(const void* at) const { return {at, layer_.dtype, {layer_.time, layer_.batch, layer_.features}}; }
  Array state(const void* at) const { return {at, layer_.dtype, {layer_.passes(), layer_.batch, layer_.hidden}}; }
  Array outputs(const void* at) const { return {at, layer_.dtype, {output_count()}}; }
  int64_t output_count() const { return layer_.time * layer_.batch * layer_.directions * layer_.hidden; }

  Sequences make_sequences(std::vector<T> input) const {
    Sequences sequences(layer_.layers + 1, std::vector<T>(output_count()));
    sequences[0] = std::move(input);
    return sequences;
  }

  Sequences saved_sequences() const {
    Sequences sequences = make_sequences(read<T>(inputs(call_.input), layer_.device));
    for_each_step(false, [&](int pass, int64_t time) {
      for_each_unit(pass, time, [&](const Unit& unit) { output_of(sequences, pass)[unit.output] = unit.saved.hidden; });
    });
    sequences.back() = read<T>(outputs(call_.output), layer_.device);
    return sequences;
  }

  T* input_at(Sequences& sequences, int pass, int64_t time) const {
    return &sequences[pass / layer_.directions][time * layer_.batch * layer_.depth(pass, 0)];
  }
  T* output_of(Sequences& sequences, int pass) const { return sequences[pass / layer_.directions + 1].data(); }
  Saved<T>* reserve_of(int pass) const { return reserve_ + pass / layer_.directions * output_count(); }

  T earlier_hidden(const Unit& unit, Sequences& sequences, int pass) const {
    return unit.earlier < 0 ? initial_hidden_[unit.state] : output_of(sequences, pass)[unit.earlier];
  }
  T earlier_cell(const Unit& unit, int pass) const {
    return unit.earlier < 0 ? initial_cell_[unit.state] : reserve_of(pass)[unit.earlier].cell;
  }

  template <class Visit>
  void for_each_step(bool is_backward, Visit visit) const {
    for (int turn = 0; turn < layer_.passes(); ++turn) {
      const int pass = is_backward ? layer_.passes() - 1 - turn : turn;
      for (int64_t step = 0; step < layer_.time; ++step)
        visit(pass, (pass % layer_.directions == 1) != is_backward ? layer_.time - 1 - step : step);
    }
  }

  /// Of the sequences that have this step.
  template <class Visit>
  void for_each_unit(int pass, int64_t time, Visit visit) const {
    const int direction = pass % layer_.directions;
    const int64_t back = (direction == 0 ? 1 : -1) * layer_.batch * layer_.directions * layer_.hidden;
    for (int64_t row = 0; row < layer_.batch; ++row) {
      const bool is_first = time == (direction == 0 ? 0 : layer_.lengths[row] - 1);
      for (int64_t unit = 0; unit < layer_.hidden && time < layer_.lengths[row]; ++unit) {
        const int64_t state = (pass * layer_.batch + row) * layer_.hidden + unit;
        const int64_t output = ((time * layer_.batch + row) * layer_.directions + direction) * layer_.hidden + unit;
        visit(Unit{state, output, row * width_ + unit, layer_.hidden, reserve_of(pass)[output],
                   is_first ? -1 : output - back});
      }
    }
  }

  /// A part's share of the gates, with its bias.
  std::vector<T> project(int pass, int part, const T* values) {
    const int64_t depth = layer_.depth(pass, part);
    std::vector<T> factor(values, values + layer_.batch * depth);
    const std::span matrix(&weights_[layer_.matrix_offset(pass, part)], width_ * depth);
    if (layer_.is_tf32) round_to_tf32(factor), round_to_tf32(matrix);
    std::vector<T> gates(layer_.batch * width_);
    for (std::size_t index = 0; layer_.has_biases && index < gates.size(); ++index)
      gates[index] = weights_[layer_.bias_offset(pass, part) + index % width_];
    add_matmul<T>(layer_.batch, width_, depth, {factor.data(), depth}, {matrix.data(), depth, true}, gates.data(),
                  width_);
    return gates;
  }

  std::vector<T> gate_grads(int pass, int64_t time, int part) const {
    std::vector<T> grads(layer_.batch * width_);
    for_each_unit(pass, time, [&](const Unit& unit) {
      for (int gate = 0; gate < layer_.gates(); ++gate) grads[unit.gate(gate)] = unit.saved.gate_grads[part][gate];
    });
    return grads;
  }

  const Rnn& layer_;
  const RnnCall& call_;
  int64_t width_;
  std::vector<T> weights_;
  std::vector<T> initial_hidden_;
  std::vector<T> initial_cell_;
  std::vector<Saved<T>> own_reserve_;
  Saved<T>* reserve_;  ///< Laid out like the layers' outputs.
};

}  // namespace

int64_t Rnn::gates() const {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

int64_t Rnn::depth(int pass, int part) const {
  if (part == 1) return hidden;
  return pass < directions ? features : directions * hidden;
}

int64_t Rnn::matrix_offset(int pass, int part) const {
  int64_t columns = part * depth(pass, 0);
  while (pass-- > 0) columns += depth(pass, 0) + depth(pass, 1);
  return gates() * hidden * columns;
}

int64_t Rnn::bias_offset(int pass, int part) const {
  return matrix_offset(passes(), 0) + gates() * hidden * (2 * pass + part);
}

std::size_t Rnn::reserve_bytes() const {
  return time * batch * passes() * hidden * (dtype == DType::f64 ? sizeof(Saved<double>) : sizeof(Saved<float>));
}

void Rnn::forward(const RnnCall& call) const {
  with_arithmetic(dtype, [&]<class T>(T) { Pass<T>(*this, call).forward(); });
}

void Rnn::backward_data(const RnnCall& call, const RnnCall& grads) const {
  with_arithmetic(dtype, [&]<class T>(T) { Pass<T>(*this, call).backward_data(grads); });
}

void Rnn::backward_weights(const RnnCall& call) const {
  with_arithmetic(dtype, [&]<class T>(T) { Pass<T>(*this, call).backward_weights(); });
}

}  // namespace spool::simulator
