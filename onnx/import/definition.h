#pragma once

#include "onnx/import/interpreter.h"
#include "onnx/tensor_proto.h"

// From a file to a graph that can run. This is the part of the importer that knows protobuf.

namespace spool::onnx {

struct Model::Definition {
  struct Weight {
    std::string name;
    DType dtype;
    Shape shape;
  };

  proto::ModelProto model;  ///< With only the nodes that are needed, in order, and without the weights.
  std::vector<ValueInfo> inputs;
  std::vector<Weight> weights;  ///< The graph takes them after its inputs.
  std::shared_ptr<const imported::Graph> graph;
};

namespace imported {

/// How deeply graphs and calls of functions may nest.
inline constexpr int kDeepestNesting = 24;

using Opsets = std::map<std::string, int64_t>;
using Functions = std::map<std::string, const proto::FunctionProto*>;

inline std::string domain_of(const std::string& name) { return name == "ai.onnx" ? "" : name; }

inline Opsets opsets_of(const google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const proto::OperatorSetIdProto& each : imports) opsets[domain_of(each.domain())] = each.version();
  return opsets;
}

/// What a local function is called by, for its definition or for a node.
template <class Message>
std::string function_key(const Message& message) {
  std::string key = domain_of(message.domain());
  if (!key.empty()) key += '.';
  if constexpr (requires { message.op_type(); }) {
    key += message.op_type();
  } else {
    key += message.name();
  }
  if constexpr (requires { message.overload(); }) key += message.overload().empty() ? "" : ":" + message.overload();
  return key;
}

inline Functions functions_of(const proto::ModelProto& model) {
  Functions functions;
  for (const proto::FunctionProto& function : model.functions()) functions[function_key(function)] = &function;
  return functions;
}

inline std::string label_of(const proto::NodeProto& node) {
  const std::string& name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
  return fmt::format("the {:.100} node \"{:.200}\"", node.op_type(), name);
}

ValueInfo describe(const proto::ValueInfoProto& value);

// In order.cpp.

/// The names that a node reads: its inputs, and what its graphs take from around it.
Strings names_read(const proto::NodeProto& node);

/// Keeps only the nodes that the outputs need, each after those that it reads from. Throws at a cycle, and at a name
/// that is defined twice. Names that nothing defines are taken to come from outside.
void sort_nodes(proto::GraphProto& graph, int depth = 0);

// In support.cpp.

/// Counts the operators, and lists what Spool lacks. Throws if a node breaks its schema, or functions recur.
void survey(const proto::ModelProto& model, ModelInfo& info);

/// The body of a node's operator, if that is a function: a local one, or one of ONNX's own for inputs of these types.
std::optional<proto::FunctionProto> function_body(const proto::NodeProto& node, const Opsets& opsets,
                                                  const Functions& functions, std::span<const Datum> inputs,
                                                  bool with_sizes);

// In translate.cpp.

/// The definition must outlive the graph.
std::shared_ptr<const Graph> translate(const Model::Definition& definition, const std::filesystem::path& path);

// In weights.cpp.

struct TakenWeight {
  std::string name;  ///< By which the graph reads it.
  std::string path;  ///< Its dotted name in the model.
  Tensor tensor;
  // As the Spool that wrote checkpoints of version 1 had it.
  std::string earlier_path = {};  ///< Empty if it was not in the model's state.
  bool was_parameter = false;
};

/// Takes the parameters and buffers out of the graph and its subgraphs. Parameters are marked as such.
std::vector<TakenWeight> take_weights(proto::ModelProto& model, const std::filesystem::path& path,
                                      const LoadOptions& options);

}  // namespace imported
}  // namespace spool::onnx
