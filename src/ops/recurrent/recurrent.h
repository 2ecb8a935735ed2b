#pragma once

#include <span>

#include "src/dispatch/op.h"

namespace spool {

/// The parameters of one direction of one layer, in PyTorch's form. The biases may be undefined.
struct RecurrentWeights {
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;
  Tensor weight_hr = {};  ///< Only in an LSTM with projections.
};

/// One step from elementary ops. The input's and the state's shares of the gates are [batch, gates * hidden].
CellStep<Tensor> step_cell(Cell kind, const Tensor& from_input, const Tensor& from_state, const Tensor& hidden,
                           const Tensor& cell);

/// Which steps of `x` lie within their sequence: [time, batch, 1]. Throws if a length is out of range.
Tensor active_steps(const Tensor& lengths, const Tensor& x);

/// Runs one layer, in as many directions as there are weights, over `x` [time, batch, features]. The initial states
/// are [directions, batch, hidden], or undefined for zeros. `lengths` [batch] is optional. Gives the output
/// [time, batch, directions * hidden], the last hidden state and, for an LSTM, the last cell state.
Tensors recurrent_layer(Cell kind, const Tensor& x, std::span<const RecurrentWeights> directions,
                        const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths);

/// The same for layers that each take the output of the one before, if the device runs those better together, and
/// otherwise nothing. There are weights and states for each direction of each layer.
Tensors stacked_layers(Cell kind, const Tensor& x, std::span<const RecurrentWeights> passes, int layers,
                       const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths);

/// One layer of an LSTM with projections, whose output and hidden state have their size.
Tensors projected_lstm_layer(const Tensor& x, std::span<const RecurrentWeights> directions,
                             const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths);

}  // namespace spool
