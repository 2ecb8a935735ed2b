#include "onnx/export/tracer.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/ops/attributes.h"
#include "src/ops/recurrent.h"

// Products, convolution, pooling, batch norm and recurrence.

namespace spool::onnx {
namespace {

using Entry = Recorder::Entry;

/// The names of the inputs, without those at the end that are left out.
Names trimmed(Names names) {
  while (names.back().empty()) names.pop_back();
  return names;
}

Names inputs_of(Tracer& graph, const Entry& op) {
  Names names;
  for (const Tensor& input : op.inputs) names.push_back(graph.value(input));
  return trimmed(names);
}

Names linear(Tracer& graph, const Entry& op) {
  const Names inputs = inputs_of(graph, op);
  if (op.inputs[0].dim() == 2) return {graph.node("Gemm", inputs, {{"transB", 1}})};
  const std::string product = graph.node("MatMul", {inputs[0], graph.node("Transpose", {inputs[1]})});
  return {inputs.size() == 3 ? graph.node("Add", {product, inputs[2]}) : product};
}

std::vector<Attribute> window_attributes(const Window& window) {
  const auto& [height, width, groups, count_padding] = window;
  return {{"kernel_shape", Integers{height.kernel, width.kernel}},
          {"strides", Integers{height.stride, width.stride}},
          {"pads", Integers{height.padding, width.padding, height.padding, width.padding}}};
}

Attribute dilations(const Window& window) {
  return {"dilations", Integers{window.height.dilation, window.width.dilation}};
}

Names conv(Tracer& graph, const Entry& op) {
  const auto& window = op.attributes.as<Window>();
  std::vector<Attribute> attributes = window_attributes(window);
  attributes.insert(attributes.end(), {dilations(window), {"group", window.groups}});
  return {graph.node("Conv", inputs_of(graph, op), attributes)};
}

// Until opset 22, ONNX's ceil mode keeps a last window that starts beyond the data. Where Spool drops one, rounding
// down says the same in every opset.
int64_t ceil_mode(const Pooling& pooling) {
  if (!pooling.ceil_mode) return 0;
  bool drops = false;
  bool rounds_up = false;
  for (const WindowAxis& axis : {pooling.window.height, pooling.window.width}) {
    const int64_t room = axis.input + 2 * axis.padding - axis.extent();
    drops |= axis.output < ceil_div(room, axis.stride) + 1;
    rounds_up |= room < 0 || axis.output > room / axis.stride + 1;
  }
  if (drops && rounds_up) refuse("pooling in ceil mode drops a window on one axis and adds one on the other");
  return drops ? 0 : 1;
}

Names pool(Tracer& graph, const Entry& op) {
  const auto& pooling = op.attributes.as<Pooling>();
  const bool is_max = op.name == "max_pool2d";
  std::vector<Attribute> attributes = window_attributes(pooling.window);
  attributes.push_back({"ceil_mode", ceil_mode(pooling)});
  attributes.push_back(is_max ? dilations(pooling.window)
                              : Attribute{"count_include_pad", pooling.window.count_padding});
  return {graph.node(is_max ? "MaxPool" : "AveragePool", inputs_of(graph, op), attributes)};
}

Names adaptive_pool(Tracer& graph, const Entry& op) {
  Window window = op.attributes.as<Pooling>().window;
  if (window.height.output == 1 && window.width.output == 1)
    return {graph.node("GlobalAveragePool", inputs_of(graph, op))};
  for (WindowAxis* axis : {&window.height, &window.width}) {
    if (axis->input % axis->output != 0) {
      refuse("adaptive_avg_pool2d from {} to {} has uneven windows, which ONNX lacks", axis->input, axis->output);
    }
    axis->kernel = axis->stride = axis->input / axis->output;
  }
  return {graph.node("AveragePool", inputs_of(graph, op), window_attributes(window))};
}

Names batch_norm(Tracer& graph, const Entry& op) {
  const Tensor& x = op.inputs[0];
  const auto vector = [&](int input, double otherwise) {
    const Tensor& given = op.inputs[input];
    return graph.value(given.defined() ? given : full({x.size(1)}, otherwise, {.dtype = x.dtype()}), x.dtype());
  };
  return {graph.node("BatchNormalization", {graph.value(x), vector(1, 1), vector(2, 0), vector(3, 0), vector(4, 1)},
                     {{"epsilon", static_cast<float>(op.attributes.as<double>())}})};
}

/// ONNX orders an LSTM's gates i, o, f, c and a GRU's z, r, h.
Tensor in_onnx_order(const Tensor& weights, Cell kind) {
  const Tensors gates = chunk(weights, gate_count(kind));
  if (kind == Cell::lstm) return cat({gates[0], gates[3], gates[1], gates[2]});
  return kind == Cell::gru ? cat({gates[1], gates[0], gates[2]}) : weights;
}

/// The initializer that holds, for each direction, some of its four weights end to end.
std::string recurrent_weights(Tracer& graph, const Entry& op, std::initializer_list<int> which) {
  const auto& layer = op.attributes.as<RecurrentLayer>();
  Tensors sources;
  for (int direction = 0; direction < layer.directions; ++direction) {
    for (const int index : which) sources.push_back(op.inputs[kFirstWeight + 4 * direction + index]);
  }
  if (!sources[0].defined()) return "";
  return graph.derived_initializer(sources, [&] {
    Tensors parts;
    for (const Tensor& source : sources) parts.push_back(in_onnx_order(source, layer.kind));
    return stack(chunk(cat(parts), layer.directions));
  });
}

Names recurrent(Tracer& graph, const Entry& op) {
  const auto [kind, directions] = op.attributes.as<RecurrentLayer>();
  std::vector<Attribute> attributes{{"hidden_size", op.inputs[kFirstWeight + 1].size(1)},
                                    {"direction", std::string(directions == 2 ? "bidirectional" : "forward")}};
  const char* type = "LSTM";
  if (kind == Cell::gru) {
    type = "GRU";
    attributes.push_back({"linear_before_reset", 1});
  } else if (kind != Cell::lstm) {
    type = "RNN";
    attributes.push_back({"activations", Names(directions, kind == Cell::tanh ? "Tanh" : "Relu")});
  }
  const Tensor& lengths = op.inputs[kLengths];
  const Names inputs{graph.value(op.inputs[kSequence]),
                     recurrent_weights(graph, op, {0}),
                     recurrent_weights(graph, op, {1}),
                     recurrent_weights(graph, op, {2, 3}),
                     lengths.defined() ? graph.value(lengths, DType::i32) : "",
                     graph.value(op.inputs[kInitialHidden]),
                     graph.value(op.inputs[kInitialCell])};
  Names outputs = graph.node(type, trimmed(inputs), attributes, kind == Cell::lstm ? 3 : 2);
  // ONNX gives [time, directions, batch, hidden].
  if (directions == 1) {
    outputs[0] = graph.node("Squeeze", {outputs[0], graph.integers({1})});
  } else {
    const std::string by_sequence = graph.node("Transpose", {outputs[0]}, {{"perm", Integers{0, 2, 1, 3}}});
    outputs[0] = graph.node("Reshape", {by_sequence, graph.integers({0, 0, op.outputs[0].size(2)})});
  }
  return outputs;
}

}  // namespace

Rules layer_rules() {
  return {
      {"matmul", [](Tracer& graph, const Entry& op) { return Names{graph.node("MatMul", inputs_of(graph, op))}; }},
      {"linear", linear},
      {"conv2d", conv},
      {"max_pool2d", pool},
      {"avg_pool2d", pool},
      {"adaptive_avg_pool2d", adaptive_pool},
      {"batch_norm", batch_norm},
      {"recurrent_layer", recurrent},
  };
}

}  // namespace spool::onnx
