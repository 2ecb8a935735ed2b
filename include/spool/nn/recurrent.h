#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "spool/nn/module.h"

// RNN, GRU and LSTM, with PyTorch's equations, parameter names and gate order.
//
// A call takes a sequence [time, batch, input], and gives [time, batch, directions * hidden] with the last states,
// each [layers * directions, batch, hidden]. It may instead take a tensor [batch, input] for each step, and then gives
// one for each step. Initial states may be anything that broadcasts to the last states' shape; by default, zeros.

#pragma GCC visibility push(default)
namespace spool {
enum class Cell : std::uint8_t;
}  // namespace spool

namespace spool::nn {

struct RecurrentOptions {
  int num_layers = 1;
  bool bias = true;
  bool batch_first = false;  ///< Sequences are [batch, time, ...]; states and lists of steps are as ever.
  double dropout = 0;        ///< In training, on the output of each layer but the last.
  bool bidirectional = false;
  /// For an LSTM, if it is above 0: each step multiplies its hidden state down to this size, which the output and `h`
  /// then have.
  std::int64_t proj_size = 0;
};

enum class Nonlinearity : std::uint8_t { tanh, relu };

struct RNNOptions {
  int num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

struct SequenceOptions {
  /// [batch] integers from 1 to the number of steps, on any device; they are read on the host. Past its length, a
  /// sequence's input is ignored, its output is zero and its state stands still.
  Tensor lengths = {};
};

/// What the three layers share.
class Recurrent : public Hookable {
 protected:
  Recurrent(std::string name, Cell cell, std::int64_t input_size, std::int64_t hidden_size,
            const RecurrentOptions& options);

  /// Gives the output, h and c.
  std::array<Tensor, 3> run(const Tensor& input, const Tensor& h, const Tensor& c, const Tensor& lengths) const;

  int time_axis() const { return options_.batch_first ? 1 : 0; }

 private:
  std::array<Tensor, 3> run_layers(const Tensor& input, const Tensor& h, const Tensor& c, const Tensor& lengths) const;
  Tensor broadcast_state(const Tensor& state, const Tensor& sequence, std::int64_t size) const;
  std::int64_t output_size() const { return options_.proj_size > 0 ? options_.proj_size : hidden_size_; }

  std::string name_;
  Cell cell_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  RecurrentOptions options_;
  std::vector<std::array<const Tensor*, 5>> weights_;  ///< For each layer and direction.
};

/// A recurrent layer whose state is one tensor.
class SingleStateRecurrent : public Recurrent {
 public:
  using State = Tensor;

  template <class Sequence>
  struct Result {
    Sequence output;
    Tensor h;

    State state() const { return h; }
  };

  Result<Tensor> operator()(const Tensor& sequence, const State& h = {}, const SequenceOptions& options = {}) const;
  Result<std::vector<Tensor>> operator()(const std::vector<Tensor>& steps, const State& h = {},
                                         const SequenceOptions& options = {}) const;

 protected:
  using Recurrent::Recurrent;
};

class RNN : public SingleStateRecurrent {
 public:
  RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
};

class GRU : public SingleStateRecurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});
};

struct LSTMState {
  Tensor h = {};
  Tensor c = {};
};

class LSTM : public Recurrent {
 public:
  using State = LSTMState;

  template <class Sequence>
  struct Result {
    Sequence output;
    Tensor h;
    Tensor c;

    State state() const { return {h, c}; }
  };

  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  Result<Tensor> operator()(const Tensor& sequence, const State& state = {}, const SequenceOptions& options = {}) const;
  Result<std::vector<Tensor>> operator()(const std::vector<Tensor>& steps, const State& state = {},
                                         const SequenceOptions& options = {}) const;
};

/// The state without its history, to carry into the next chunk of a long sequence.
LSTMState detach(const LSTMState& state);

}  // namespace spool::nn
#pragma GCC visibility pop
