#include "onnx/import/interpreter.h"

#include <algorithm>

namespace spool::onnx::imported {
namespace {

/// An error that already names its node.
struct NodeError : Error {
  using Error::Error;
};

Datum look_up(const Frame& frame, Reference reference) {
  const Frame* owner = &frame;
  for (int level = 0; level < reference.levels_out; ++level) owner = owner->outer;
  return reference.slot < 0 ? Datum() : owner->slots[reference.slot];
}

std::vector<Datum> run_function(const Node& node, std::vector<Datum> inputs, const Frame& frame) {
  const std::shared_ptr<const Graph> body = node.body(inputs);
  inputs.resize(body->input_count);
  const std::vector<Datum> used = run_graph(*body, std::move(inputs), frame);
  std::vector<Datum> results;
  for (auto next = used.begin(); const int slot : node.outputs) results.push_back(slot >= 0 ? *next++ : Datum());
  return results;
}

NodeCall call_of(const Node& node, const Frame& frame) {
  NodeCall call{node.type,    node.opset,        node.attributes, node.outputs,         {},
                frame.device, frame.is_training, frame,           *node.derived_weights};
  call.inputs.reserve(node.inputs.size());
  for (const Reference input : node.inputs) call.inputs.push_back(look_up(frame, input));
  return call;
}

/// Nothing if the node's parts are to run instead.
std::optional<std::vector<Datum>> results_of(const Node& node, const Frame& frame) {
  NodeCall call = call_of(node, frame);
  if (node.importer == nullptr || (node.importer->applies != nullptr && !node.importer->applies(call))) {
    if (!node.parts.empty()) return std::nullopt;
    return run_function(node, std::move(call.inputs), frame);
  }
  const auto is_known = [](const Datum& input) { return input.on_host || !input.is_present(); };
  if (!node.follows_from_inputs || !std::ranges::all_of(call.inputs, is_known)) return node.importer->run(call);

  const LazyMode::Scope at_once(nullptr);
  call.device = Device::cpu();
  std::vector<Datum> results = node.importer->run(call);
  for (Datum& result : results) result.on_host = true;
  return results;
}

/// Returns false if the node's parts are to run instead.
bool run_node(const Node& node, Frame& frame) try {
  std::optional<std::vector<Datum>> results = results_of(node, frame);
  for (std::size_t output = 0; results && output < node.outputs.size(); ++output) {
    if (node.outputs[output] < 0) continue;
    require(output < results->size(), "Spool cannot compute its output {}", output);
    frame.slots[node.outputs[output]] = std::move((*results)[output]);
  }
  return results.has_value();
} catch (const NodeError& error) {
  throw NodeError(fmt::format("{}, within {}", error.what(), node.label));
} catch (const std::exception& error) {
  throw NodeError(fmt::format("onnx: {}; at {}", error.what(), node.label));
}

void run_nodes(const std::vector<Node>& nodes, Frame& frame) {
  for (const Node& node : nodes) {
    if (!run_node(node, frame)) run_nodes(node.parts, frame);
    for (const int slot : node.last_uses) frame.slots[slot] = {};
  }
}

}  // namespace

std::vector<Datum> run_graph(const Graph& graph, std::vector<Datum> inputs, const Frame& outer) {
  require(inputs.size() == graph.input_count, "a graph with {} inputs was given {}", graph.input_count, inputs.size());
  Frame frame{outer.device, outer.is_training, graph.slots, &outer};
  std::ranges::move(inputs, frame.slots.begin());
  run_nodes(graph.nodes, frame);
  std::vector<Datum> outputs;
  for (const Reference output : graph.outputs) outputs.push_back(look_up(frame, output));
  return outputs;
}

Tensor moved(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  Tensor distinct = tensor;
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.strides()[axis] == 0) distinct = distinct.slice(axis, 0, 1);
  }
  return distinct.to(device).expand(tensor.shape());
}

}  // namespace spool::onnx::imported
