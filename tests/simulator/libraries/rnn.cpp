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
    const std::vector<T> input = read<T>(inputs(call_.input), layer_.device);
    output_.resize(outputs(nullptr).count());
    std::vector<T> hidden = initial_hidden_;
    std::vector<T> cell = initial_cell_;
    for_each_step(false, [&](int direction, int64_t time) {
      const std::vector<T> from_input = project(direction, 0, &input[time * layer_.batch * layer_.features]);
      const std::vector<T> from_state = project(direction, 1, &hidden[direction * layer_.batch * layer_.hidden]);
      for_each_unit(direction, time, [&](const Unit& unit) {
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
        output_[unit.output] = h;
      });
    });
    if (layer_.is_defective) corrupt(output_);
    write(output_, outputs(call_.output), layer_.device);
    write(hidden, state(call_.last_hidden), layer_.device);
    if (layer_.cell == Cell::lstm) write(cell, state(call_.last_cell), layer_.device);
  }

  void backward_data(const RnnCall& grads) {
    output_ = read<T>(outputs(call_.output), layer_.device);
    const std::vector<T> output_grad = read<T>(outputs(grads.output), layer_.device);
    std::vector<T> hidden_grad = read<T>(state(grads.last_hidden), layer_.device);
    std::vector<T> cell_grad = read<T>(state(grads.last_cell), layer_.device);
    std::vector<T> input_grad(inputs(nullptr).count());
    for_each_step(true, [&](int direction, int64_t time) {
      for_each_unit(direction, time, [&](const Unit& unit) {
        const T grad = std::exchange(hidden_grad[unit.state], 0) + output_grad[unit.output];
        const auto [first, second, third, fourth] = unit.saved.activations;
        auto& [from_input, from_state] = unit.saved.gate_grads;
        if (layer_.cell == Cell::lstm) {
          const T squashed = std::tanh(unit.saved.cell);
          const T total = cell_grad[unit.state] + grad * fourth * (1 - squashed * squashed);
          from_input = {total * third * first * (1 - first), total * unit.earlier_cell * second * (1 - second),
                        total * first * (1 - third * third), grad * squashed * fourth * (1 - fourth)};
          cell_grad[unit.state] = total * second;
        } else if (layer_.cell == Cell::gru) {
          const T candidate = grad * (1 - second) * (1 - third * third);
          from_input = {candidate * fourth * first * (1 - first),
                        grad * (unit.earlier_hidden - third) * second * (1 - second), candidate};
          hidden_grad[unit.state] = grad * second;
        } else {
          from_input = {layer_.cell == Cell::tanh ? grad * (1 - first * first) : (first > 0 ? grad : 0)};
        }
        from_state = from_input;
        if (layer_.cell == Cell::gru) from_state[2] *= first;
        unit.saved.activations.fill(std::numeric_limits<T>::quiet_NaN());
      });
      const std::array results{&input_grad[time * layer_.batch * layer_.features],
                               &hidden_grad[direction * layer_.batch * layer_.hidden]};
      for (int part = 0; part < 2; ++part) {
        add_matmul<T>(layer_.batch, depth(part), width_, {gate_grads(direction, time, part).data(), width_},
                      {&weights_[layer_.matrix_offset(direction, part)], depth(part)}, results.at(part), depth(part));
      }
    });
    write(input_grad, inputs(grads.input), layer_.device);
    write(hidden_grad, state(grads.initial_hidden), layer_.device);
    if (layer_.cell == Cell::lstm) write(cell_grad, state(grads.initial_cell), layer_.device);
  }

  void backward_weights() {
    const std::vector<T> input = read<T>(inputs(call_.input), layer_.device);
    output_ = read<T>(outputs(call_.output), layer_.device);
    for_each_step(false, [&](int direction, int64_t time) {
      std::vector<T> earlier;
      for_each_unit(direction, time, [&](const Unit& unit) { earlier.push_back(unit.earlier_hidden); });
      const std::array<const T*, 2> factors{&input[time * layer_.batch * layer_.features], earlier.data()};
      for (int part = 0; part < 2; ++part) {
        const std::vector<T> grads = gate_grads(direction, time, part);
        add_matmul<T>(width_, depth(part), layer_.batch, {grads.data(), width_, true}, {factors.at(part), depth(part)},
                      &weights_[layer_.matrix_offset(direction, part)], depth(part));
        for (std::size_t index = 0; layer_.has_biases && index < grads.size(); ++index)
          weights_[layer_.bias_offset(direction, part) + index % width_] += grads[index];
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
    T earlier_hidden;
    T earlier_cell;
  };

  Array weights(const RnnCall& call) const { return {call.weights, layer_.dtype, {layer_.weight_count()}}; }
  Array inputs(const void* at) const { return {at, layer_.dtype, {layer_.time, layer_.batch, layer_.features}}; }
  Array state(const void* at) const { return {at, layer_.dtype, {layer_.directions, layer_.batch, layer_.hidden}}; }
  Array outputs(const void* at) const { return {at, layer_.dtype, {layer_.time, state(at).count()}}; }
  int64_t depth(int part) const { return part == 0 ? layer_.features : layer_.hidden; }

  template <class Visit>
  void for_each_step(bool is_backward, Visit visit) const {
    for (int direction = 0; direction < layer_.directions; ++direction) {
      for (int64_t step = 0; step < layer_.time; ++step)
        visit(direction, (direction == 1) != is_backward ? layer_.time - 1 - step : step);
    }
  }

  template <class Visit>
  void for_each_unit(int direction, int64_t time, Visit visit) const {
    const bool is_first = time == (direction == 0 ? 0 : layer_.time - 1);
    const int64_t back = (direction == 0 ? 1 : -1) * layer_.batch * layer_.directions * layer_.hidden;
    for (int64_t row = 0; row < layer_.batch; ++row) {
      for (int64_t unit = 0; unit < layer_.hidden; ++unit) {
        const int64_t state = (direction * layer_.batch + row) * layer_.hidden + unit;
        const int64_t output = ((time * layer_.batch + row) * layer_.directions + direction) * layer_.hidden + unit;
        visit(Unit{state, output, row * width_ + unit, layer_.hidden, reserve_[output],
                   is_first ? initial_hidden_[state] : output_[output - back],
                   is_first ? initial_cell_[state] : reserve_[output - back].cell});
      }
    }
  }

  /// A part's share of the gates, with its bias.
  std::vector<T> project(int direction, int part, const T* values) {
    std::vector<T> factor(values, values + layer_.batch * depth(part));
    const std::span matrix(&weights_[layer_.matrix_offset(direction, part)], width_ * depth(part));
    if (layer_.is_tf32) round_to_tf32(factor), round_to_tf32(matrix);
    std::vector<T> gates(layer_.batch * width_);
    for (std::size_t index = 0; layer_.has_biases && index < gates.size(); ++index)
      gates[index] = weights_[layer_.bias_offset(direction, part) + index % width_];
    add_matmul<T>(layer_.batch, width_, depth(part), {factor.data(), depth(part)}, {matrix.data(), depth(part), true},
                  gates.data(), width_);
    return gates;
  }

  std::vector<T> gate_grads(int direction, int64_t time, int part) const {
    std::vector<T> grads(layer_.batch * width_);
    for_each_unit(direction, time, [&](const Unit& unit) {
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
  std::vector<T> output_;
  std::vector<Saved<T>> own_reserve_;
  Saved<T>* reserve_;  ///< Laid out like the output.
};

}  // namespace

int64_t Rnn::gates() const {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

int64_t Rnn::matrix_offset(int direction, int part) const {
  return gates() * hidden * (direction * (features + hidden) + part * features);
}

int64_t Rnn::bias_offset(int direction, int part) const {
  return matrix_offset(directions, 0) + gates() * hidden * (2 * direction + part);
}

std::size_t Rnn::reserve_bytes() const {
  return time * batch * directions * hidden * (dtype == DType::f64 ? sizeof(Saved<double>) : sizeof(Saved<float>));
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
