#include <algorithm>

#include "onnx/import/node_call.h"
#include "onnx/import/operators/activation.h"
#include "onnx/import/operators/quantization.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "src/ops/recurrent/recurrent.h"

// RNN, GRU and LSTM. The usual forms run on Spool's recurrent op, and all others step by step.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

/// For all directions. Only those that take an alpha or a beta use one up.
std::vector<Activation> activations_of(Call node, const Strings& usual, int64_t directions) {
  const std::map<std::string, Reals> defaults{{"affine", {1, 0}},          {"leakyrelu", {0.01}},
                                              {"thresholdedrelu", {1}},    {"scaledtanh", {1, 1}},
                                              {"hardsigmoid", {0.2, 0.5}}, {"elu", {1}}};
  const Strings& names = node.has("activations") ? node.get<Strings>("activations") : usual;
  require(!node.has("activations") || names.size() >= usual.size() * directions, "it has too few activations");
  std::array<std::size_t, 2> used{};
  std::vector<Activation> all;
  while (all.size() < usual.size() * directions) {
    Activation& each = all.emplace_back(names[all.size() % names.size()]);
    for (std::size_t which = 0; defaults.contains(each.name) && which < defaults.at(each.name).size(); ++which) {
      const char* list = which == 0 ? "activation_alpha" : "activation_beta";
      const bool is_given = node.has(list) && used.at(which) < node.get<Reals>(list).size();
      (which == 0 ? each.alpha : each.beta) =
          is_given ? node.get<Reals>(list)[used.at(which)++] : defaults.at(each.name)[which];
    }
  }
  return all;
}

class Layer {
 public:
  /// If it `quantizes`, the input and each hidden state are rounded to 8 bits before their matmuls.
  explicit Layer(Call node, bool quantizes = false)
      : node_(node),
        quantizes_(quantizes),
        kind_(node.type == "LSTM" ? Cell::lstm : (node.type == "GRU" ? Cell::gru : Cell::tanh)),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == 2 ? 2 : 1),
        usual_(kind_ == Cell::lstm ? Strings{"sigmoid", "tanh", "tanh"}
                                   : (kind_ == Cell::gru ? Strings{"sigmoid", "tanh"} : Strings{"tanh"})),
        activations_(activations_of(node, usual_, directions_)),
        x_(time_first(node[0])),
        hidden_(node[2].size(-1)) {
    const int64_t rows = gate_count(kind_) * hidden_;
    const auto check = [&](int input, const Tensor& given, const Shape& shape) {
      require(!given.defined() || given.shape() == shape, "input {} must have shape {}", input, shape);
    };
    require(x_.dim() == 3 && x_.size(0) > 0 && hidden_ > 0 && node.integer("hidden_size", hidden_) == hidden_,
            "the input {} or hidden_size does not fit", node[0].shape());
    check(1, node[1], {directions_, rows, x_.size(2)});
    check(2, node[2], {directions_, rows, hidden_});
    check(3, node.optional(3), {directions_, 2 * rows});
    check(4, node.optional(4), {x_.size(1)});
    for (const int input : {5, 6}) check(input, state(input), {directions_, x_.size(1), hidden_});
    check(7, node.optional(7), {directions_, 3 * hidden_});
    for (int input = 1; input < node.input_count(); ++input) {
      require(input == 4 || !node.has(input) || node[input].dtype() == x_.dtype(), "input {} is not {}", input,
              x_.dtype());
    }
  }

  Tensors run() const {
    Tensors results = is_usual() ? run_fused() : run_stepwise();
    if (node_.flag("layout")) results[0] = results[0].permute({2, 0, 1, 3});
    for (Tensor& last : std::span(results).subspan(1)) last = time_first(last);
    return results;
  }

 private:
  Tensor time_first(const Tensor& x) const { return x.defined() && node_.flag("layout") ? x.transpose(0, 1) : x; }
  Tensor state(int input) const { return time_first(node_.optional(input)); }

  Tensor operand(const Tensor& x) const {
    if (!quantizes_) return x;
    const auto [values, scale, zero_point] = quantize_dynamically(x);
    return ((values.to(scale.dtype()) - zero_point) * scale).to(x.dtype());
  }

  bool all_are(const Strings& names) const {
    for (std::size_t index = 0; index < activations_.size(); ++index) {
      if (activations_[index].name != names[index % names.size()]) return false;
    }
    return true;
  }

  bool is_usual() const {
    const bool has_usual_functions = all_are(usual_) || (kind_ == Cell::tanh && all_are({"relu"}));
    return has_usual_functions && !quantizes_ && direction_ != 1 && !node_.has("clip") && !node_.has(7) &&
           !node_.flag("input_forget") && (kind_ != Cell::gru || node_.flag("linear_before_reset")) &&
           (!node_.has(4) || std::ranges::count(node_.integers(4), 0) == 0);
  }

  /// ONNX orders an LSTM's gates i, o, f, c and a GRU's z, r, h.
  Tensor in_spools_order(const Tensor& weights) const {
    const Tensors gates = chunk(weights, gate_count(kind_));
    if (kind_ == Cell::lstm) return cat({gates[0], gates[2], gates[3], gates[1]});
    return kind_ == Cell::gru ? cat({gates[1], gates[0], gates[2]}) : weights;
  }

  Tensor bias(int64_t direction, int half) const {
    return node_.has(3) ? chunk(node_[3][direction], 2)[half] : Tensor();
  }

  /// For each direction, the two matrices and the two biases.
  Tensors reordered_weights() const {
    Tensors all;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      for (const Tensor& each : {node_[1][direction], node_[2][direction], bias(direction, 0), bias(direction, 1)})
        all.push_back(each.defined() ? in_spools_order(each) : each);
    }
    return all;
  }

  Tensors run_fused() const {
    const std::array given{node_[1], node_[2], node_.optional(3)};
    const Tensors all = kind_ == Cell::tanh ? reordered_weights()
                                            : node_.derived_weights.get(given, [&] { return reordered_weights(); });
    std::vector<RecurrentWeights> weights;
    for (auto own = all.begin(); own != all.end(); own += 4) weights.push_back({own[0], own[1], own[2], own[3]});
    Tensors results =
        recurrent_layer(all_are(usual_) ? kind_ : Cell::relu, x_, weights, state(5), state(6), node_.optional(4));
    results[0] = results[0].reshape({x_.size(0), x_.size(1), directions_, hidden_}).transpose(1, 2);
    return results;
  }

  /// The next hidden and cell state.
  std::array<Tensor, 2> step(int64_t direction, const Tensor& from_input, const Tensor& h, const Tensor& c) const {
    const auto activate = [&](std::size_t which, const Tensor& x, bool clips = true) {
      const double limit = node_.real("clip", 0);
      return activations_[direction * usual_.size() + which](clips && node_.has("clip") ? clamp(x, -limit, limit) : x);
    };
    const Tensor weight = node_[2][direction];
    const Tensor offset = bias(direction, 1);
    const Tensor from_state = linear(operand(h), weight, offset);
    const Tensors gates = chunk(from_input + from_state, gate_count(kind_), 1);
    if (kind_ == Cell::tanh) return {activate(0, gates[0]), c};
    if (kind_ == Cell::gru) {
      const Tensor update = activate(0, gates[0]);
      const Tensor reset = activate(0, gates[1]);
      const auto last_third = [&](const Tensor& x, int axis) { return x.defined() ? x.slice(axis, 2 * hidden_) : x; };
      const Tensor recalled = node_.flag("linear_before_reset")
                                  ? reset * last_third(from_state, 1)
                                  : linear(reset * h, last_third(weight, 0), last_third(offset, 0));
      return {(1 - update) * activate(1, last_third(from_input, 1) + recalled) + update * h, c};
    }
    const auto peeping = [&](int gate, const Tensor& cell) {
      return activate(0, node_.has(7) ? gates[gate] + chunk(node_[7][direction], 3)[gate] * cell : gates[gate]);
    };
    const Tensor input = peeping(0, c);
    const Tensor next = (node_.flag("input_forget") ? 1 - input : peeping(2, c)) * c + input * activate(1, gates[3]);
    return {peeping(1, next) * activate(2, next, false), next};
  }

  Tensors run_stepwise() const {
    std::array<Tensors, 3> by_direction;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const auto initial = [&](int input) {
        return node_.has(input) ? state(input)[direction] : zeros({x_.size(1), hidden_}, {x_.dtype(), x_.device()});
      };
      Tensor h = initial(5);
      Tensor c = initial(6);
      Tensors outputs = unbind(linear(operand(x_), node_[1][direction], bias(direction, 0)));
      for (int64_t count = 0; count < x_.size(0); ++count) {
        const int64_t time = direction_ == 1 || direction == 1 ? x_.size(0) - 1 - count : count;
        const auto [next_h, next_c] = step(direction, outputs[time], h, c);
        const Tensor is_active = node_.has(4) ? (node_[4] > time).unsqueeze(1) : Tensor();
        const auto if_active = [&](const Tensor& next, const Operand& otherwise) {
          return is_active.defined() ? where(is_active, next, otherwise) : next;
        };
        outputs[time] = if_active(next_h, 0);
        h = if_active(next_h, h);
        c = if_active(next_c, c);
      }
      for (int output = 0; const Tensor& result : {stack(outputs), h, c}) by_direction.at(output++).push_back(result);
    }
    return {stack(by_direction[0], 1), stack(by_direction[1]), stack(by_direction[2])};
  }

  Call node_;
  bool quantizes_;
  Cell kind_;
  int direction_;
  int64_t directions_;
  Strings usual_;
  std::vector<Activation> activations_;
  Tensor x_;
  int64_t hidden_;
};

/// Its weights are integers and transposed, with a scale and a zero point for each direction or each column of that.
Tensors quantized_lstm(Call node) {
  NodeCall plain = node;
  plain.type = "LSTM";
  plain.inputs.resize(8);
  for (const int input : {1, 2}) {
    const auto by_column = [&](int which) { return node[which].reshape({node[input].size(0), 1, -1}).to(DType::f32); };
    const Tensor weight = (node[input] - by_column(7 + 2 * input)) * by_column(6 + 2 * input);
    plain.inputs[input] = {weight.transpose(1, 2).to(node[0].dtype())};
  }
  return Layer(plain, true).run();
}

}  // namespace

Importers recurrent_importers() {
  const Importer importer{
      "activation_alpha activation_beta activations clip direction hidden_size input_forget layout linear_before_reset "
      "output_sequence",
      [](Call node) { return Layer(node).run(); }};
  return {{"RNN", importer},
          {"GRU", importer},
          {"LSTM", importer},
          {"com.microsoft.DynamicQuantizeLSTM", {importer.attributes, quantized_lstm}}};
}

}  // namespace spool::onnx::imported
