#pragma once

#include "tests/simulator/libraries/arrays.h"

// Stacked recurrent layers, by the equations in cuDNN's documentation.

namespace spool::simulator {

/// The memory of one of the three calls. A state, or its gradient, may be null.
struct RnnCall {
  const void* input = nullptr;
  const void* output = nullptr;
  const void* initial_hidden = nullptr;
  const void* initial_cell = nullptr;
  const void* last_hidden = nullptr;
  const void* last_cell = nullptr;
  const void* weights = nullptr;
  const void* reserve = nullptr;  ///< Null for inference.
};

struct Rnn {
  enum class Cell : std::uint8_t { relu, tanh, lstm, gru };

  std::int64_t gates() const;

  /// A pass is one direction of one layer, which cuDNN calls a pseudo-layer.
  int passes() const { return layers * directions; }
  /// The columns of a part's matrices.
  std::int64_t depth(int pass, int part) const;

  // The weights are, for each pass, the input's matrices and then the state's; and then their biases likewise.
  // A part is 0 for the input and 1 for the state, and offsets count elements.
  std::int64_t matrix_offset(int pass, int part) const;
  std::int64_t bias_offset(int pass, int part) const;
  std::int64_t weight_count() const { return has_biases ? bias_offset(passes(), 0) : matrix_offset(passes(), 0); }

  std::size_t reserve_bytes() const;

  void forward(const RnnCall& call) const;
  /// `grads` has the gradient of each sequence and state. This uses up what the forward pass left in the reserve, and
  /// leaves there what `backward_weights` needs.
  void backward_data(const RnnCall& call, const RnnCall& grads) const;
  /// Adds the gradients to `call.weights`.
  void backward_weights(const RnnCall& call) const;

  Cell cell;
  DType dtype;
  bool has_biases;
  int directions;
  int layers;
  bool takes_padding;
  std::int64_t features;
  std::int64_t hidden;
  std::int64_t time = 0;
  std::int64_t batch = 0;
  std::vector<int> lengths = {};  ///< The steps past them change no state, and have outputs of zero.
  int device = 0;
  bool is_tf32 = false;
  bool is_defective = false;
};

}  // namespace spool::simulator
