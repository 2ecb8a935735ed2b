#pragma once

#include <array>
#include <cstdint>

// The recurrent cells. Their arithmetic is generic over T, which is a program's Value in kernels and a Tensor where
// the recurrence is decomposed into elementary ops.

namespace spool {

enum class Cell : std::uint8_t { tanh, relu, lstm, gru };

/// How many blocks of the hidden size make up the weights: i, f, g, o for an LSTM, and r, z, n for a GRU.
constexpr int gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

/// How many blocks of the hidden size a step keeps for its gradient, apart from its state.
constexpr int activation_count(Cell cell) { return gate_count(cell) > 1 ? 4 : 0; }

template <class T>
using Gates = std::array<T, 4>;

template <class T>
struct CellStep {
  T hidden = {};
  T cell = {};                ///< LSTM only.
  Gates<T> activations = {};  ///< i, f, g, o; or r, z, n and the state's share of n.
};

/// One step, from the input's and the state's shares of each gate, biases included, and the previous state.
template <class T>
CellStep<T> cell_step(Cell kind, const Gates<T>& from_input, const Gates<T>& from_state, const T& hidden,
                      const T& cell) {
  const auto gate = [&](int index) { return from_input[index] + from_state[index]; };
  if (kind == Cell::lstm) {
    const T input = sigmoid(gate(0));
    const T forget = sigmoid(gate(1));
    const T candidate = tanh(gate(2));
    const T output = sigmoid(gate(3));
    const T next = forget * cell + input * candidate;
    return {output * tanh(next), next, {input, forget, candidate, output}};
  }
  if (kind == Cell::gru) {
    const T reset = sigmoid(gate(0));
    const T update = sigmoid(gate(1));
    const T candidate = tanh(from_input[2] + reset * from_state[2]);
    return {candidate + update * (hidden - candidate), {}, {reset, update, candidate, from_state[2]}};
  }
  return {kind == Cell::tanh ? tanh(gate(0)) : relu(gate(0))};
}

}  // namespace spool
