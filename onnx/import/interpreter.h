#pragma once

#include "onnx/import/node_call.h"

// An ONNX graph whose names have been resolved, and how it runs.

namespace spool::onnx::imported {

/// Where a value is: in which of the enclosing graphs' frames, and in which slot there.
struct Reference {
  int levels_out = 0;
  int slot = -1;  ///< Negative for an input that is left out.
};

struct Node {
  std::string type;
  std::string label;  ///< For errors.
  int64_t opset = 0;
  AttributeMap attributes = {};
  std::vector<Reference> inputs = {};
  std::vector<int> outputs = {};    ///< Negative for one that is not used.
  std::vector<int> reads = {};      ///< The slots of its own graph that it reads, or that its graphs do.
  std::vector<int> last_uses = {};  ///< The slots that nothing later reads.
  const Importer* importer = nullptr;
  /// For an operator that is a function: its body for inputs of these types, whose outputs are the node's used ones.
  std::function<std::shared_ptr<const Graph>(std::span<const Datum>)> body = nullptr;
  bool follows_from_inputs = true;  ///< It draws no random numbers, and has no graphs.

  /// For a fused node: those that it stands for. They run in its place in a call to which its importer does not apply.
  std::vector<Node> parts = {};

  std::unique_ptr<DerivedWeights> derived_weights = std::make_unique<DerivedWeights>();
};

struct Graph {
  std::vector<Datum> slots;  ///< As a run starts: the constants are there. The inputs go first.
  std::size_t input_count = 0;
  std::vector<Node> nodes;
  std::vector<Reference> outputs;
  std::vector<ValueInfo> output_info;
};

struct Frame {
  Device device;
  bool is_training = false;
  std::vector<Datum> slots = {};
  const Frame* outer = nullptr;
};

/// `outer` is the frame of the enclosing graph, or an empty one with the settings.
std::vector<Datum> run_graph(const Graph& graph, std::vector<Datum> inputs, const Frame& outer);

/// `to(device)` that keeps what was expanded small.
Tensor moved(const Tensor& tensor, Device device);

}  // namespace spool::onnx::imported
