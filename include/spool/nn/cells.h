#pragma once

#include <cstdint>

#include "spool/nn/recurrent.h"

// One step of a recurrent layer, for loops of your own: an input [batch, input] and a state [batch, hidden], by default
// zeros, give the next state.

#pragma GCC visibility push(default)
namespace spool::nn {

struct CellOptions {
  bool bias = true;
};

struct RNNCellOptions {
  bool bias = true;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

/// What the three cells share.
class RecurrentCell : public Hookable {
 public:
  Tensor& weight_ih;
  Tensor& weight_hh;
  Tensor& bias_ih;
  Tensor& bias_hh;

 protected:
  RecurrentCell(Cell cell, std::int64_t input_size, std::int64_t hidden_size, bool bias);
  LSTMState step(const Tensor& x, const LSTMState& state) const;

 private:
  LSTMState next_state(const Tensor& x, const LSTMState& state) const;

  Cell cell_;
};

class RNNCell : public RecurrentCell {
 public:
  RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, {h}).h; }
};

class GRUCell : public RecurrentCell {
 public:
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, {h}).h; }
};

class LSTMCell : public RecurrentCell {
 public:
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  LSTMState operator()(const Tensor& x, const LSTMState& state = {}) const { return step(x, state); }
};

}  // namespace spool::nn
#pragma GCC visibility pop
