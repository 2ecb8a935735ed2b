#include "onnx/export/tracer.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/ops/attributes.h"
#include "src/ops/recurrent/recurrent.h"

// Matmuls, normalization and recurrence.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

// ONNX Runtime leaves a batch of matrices unwritten if their inner size is 0.
std::string matmul(Tracer& graph, const Tensor& left, const std::string& right) {
  std::string product = graph.node("MatMul", {graph.value(left), right});
  if (graph.at_every_size(left.size(-1) > 0)) return product;
  return graph.node("Where", {graph.scalar(left.size(-1) > 0, DType::boolean), product, graph.scalar(0, left.dtype())});
}

Names linear(Tracer& graph, const Entry& op) {
  const Names inputs = graph.inputs(op);
  if (op.inputs[0].dim() == 2) return {graph.node("Gemm", inputs, {{"transB", 1}})};
  const std::string product = matmul(graph, op.inputs[0], graph.node("Transpose", {inputs[1]}));
  return {op.inputs[2].defined() ? graph.node("Add", {product, inputs[2]}) : product};
}

/// An optional weight or bias of a normalization, which ONNX requires.
std::string given_or(Tracer& graph, const Entry& op, int input, const Shape& shape, double otherwise) {
  const DType dtype = op.inputs[0].dtype();
  if (op.inputs[input].defined()) return graph.value(op.inputs[input], dtype);
  return graph.value(
      graph.traced_unless(graph.are_fixed_sizes(shape), [&] { return full(shape, otherwise, {.dtype = dtype}); }));
}

Names batch_norm(Tracer& graph, const Entry& op) {
  const auto vector = [&](int input, double otherwise) {
    return given_or(graph, op, input, {op.inputs[0].size(1)}, otherwise);
  };
  return {graph.node("BatchNormalization",
                     {graph.value(op.inputs[0]), vector(1, 1), vector(2, 0), vector(3, 0), vector(4, 1)},
                     {{"epsilon", static_cast<float>(op.attributes.as<double>())}})};
}

Names sample_norm(Tracer& graph, const Entry& op) {
  const auto& settings = op.attributes.as<Normalization>();
  const Tensor& x = op.inputs[0];
  const bool by_layer = op.name == "layer_norm";
  const Shape shape =
      by_layer ? Shape(std::span(x.shape().begin() + settings.first_axis, x.shape().end())) : Shape{x.size(1)};
  std::vector<Attribute> attributes{{"epsilon", static_cast<float>(settings.eps)}};
  if (by_layer) attributes.push_back({"axis", settings.first_axis - x.dim()});
  std::string data = graph.value(x);
  // Runtimes scale before they subtract the mean. A map of one element has the scale 1 / sqrt(eps), and loses digits.
  if (!by_layer && !graph.at_every_size(x.numel() != x.size(0) * x.size(1)))
    data = graph.node("Sub", {data, graph.reduce("ReduceMean", data, axes_from(2, x.dim()), true)});
  return {graph.node(by_layer ? "LayerNormalization" : "InstanceNormalization",
                     {data, given_or(graph, op, 1, shape, 1), given_or(graph, op, 2, shape, 0)}, attributes)};
}

Names einsum(Tracer& graph, const Entry& op) {
  return {
      graph.node("Einsum", graph.as_result_type(op), {{"equation", std::string(op.attributes.as<Equation>().data())}})};
}

Names in_training(Tracer& /*graph*/, const Entry& op) {
  refuse(
      "the op {} cannot be exported; if it comes from a module in training mode, call eval() or pass the module as "
      ".module",
      op.name);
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
    for (const int index : which)
      sources.push_back(op.inputs[ir::kFirstWeight + ir::kWeightsPerDirection * direction + index]);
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
  std::vector<Attribute> attributes{{"hidden_size", op.inputs[ir::kFirstWeight + 1].size(1)},
                                    {"direction", std::string(directions == 2 ? "bidirectional" : "forward")}};
  const char* type = "LSTM";
  if (kind == Cell::gru) {
    type = "GRU";
    attributes.push_back({"linear_before_reset", 1});
  } else if (kind != Cell::lstm) {
    type = "RNN";
    attributes.push_back({"activations", Names(directions, kind == Cell::tanh ? "Tanh" : "Relu")});
  }
  const Tensor& lengths = op.inputs[ir::kLengths];
  const Names inputs{graph.value(op.inputs[ir::kSequence]),
                     recurrent_weights(graph, op, {0}),
                     recurrent_weights(graph, op, {1}),
                     recurrent_weights(graph, op, {2, 3}),
                     lengths.defined() ? graph.value(lengths, DType::i32) : "",
                     graph.value(op.inputs[ir::kInitialHidden]),
                     graph.value(op.inputs[ir::kInitialCell])};
  Names outputs = graph.node(type, inputs, attributes, kind == Cell::lstm ? 3 : 2);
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
      {"matmul",
       [](Tracer& graph, const Entry& op) { return Names{matmul(graph, op.inputs[0], graph.inputs(op)[1])}; }},
      {"linear", linear},
      {"einsum", einsum},
      {"imported", &Tracer::imported_graph},
      {"layer_norm", sample_norm},
      {"instance_norm", sample_norm},
      {"batch_norm_training", in_training},
      {"random", in_training},
      {"batch_norm", batch_norm},
      {"recurrent_layer", recurrent},
  };
}

}  // namespace spool::onnx
