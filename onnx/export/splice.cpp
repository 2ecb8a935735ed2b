#include "onnx/export/splice.h"

#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <unordered_map>

#include "onnx/import/definition.h"

namespace spool::onnx {
namespace {

proto::ModelProto converted(const Model::Definition& definition, int opset) {
  const int64_t own = imported::opsets_of(definition.model.opset_import())[""];
  if (own > opset || (own < opset && definition.model.functions_size() > 0)) {
    refuse("an imported model has opset {}, and cannot be written in {}; set .opset = {}", own, opset, own);
  }
  proto::ModelProto model = definition.model;
  for (const auto& [name, dtype, shape] : definition.weights) {
    proto::ValueInfoProto& input = *model.mutable_graph()->add_input();
    input.set_name(name);
    proto::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(static_cast<int>(element_type(dtype)));
    type.mutable_shape();
    for (const int64_t size : shape) type.mutable_shape()->add_dim()->set_dim_value(size);
  }
  try {
    return own == opset ? model : proto::version_conversion::ConvertVersion(model, opset);
  } catch (const std::exception& error) {
    refuse("libonnx cannot convert an imported model from opset {} to {}, but Model::save writes it as it is: {}", own,
           opset, error.what());
  }
}

template <class Rename>
void rename_values(proto::GraphProto& graph, const Rename& rename) {
  for (proto::ValueInfoProto& value : *graph.mutable_input()) rename(*value.mutable_name());
  for (proto::ValueInfoProto& value : *graph.mutable_output()) rename(*value.mutable_name());
  for (proto::TensorProto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
  graph.clear_value_info();
  for (proto::NodeProto& node : *graph.mutable_node()) {
    rename(*node.mutable_name());
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) rename_values(*attribute.mutable_g(), rename);
    }
  }
}

void add_dependencies(proto::ModelProto& model, const proto::ModelProto& source) {
  const auto present = imported::opsets_of(model.opset_import());
  for (const proto::OperatorSetIdProto& each : source.opset_import()) {
    if (!present.contains(imported::domain_of(each.domain()))) *model.add_opset_import() = each;
  }
  for (const proto::FunctionProto& function : source.functions()) {
    const auto same = std::ranges::find_if(model.functions(), [&](const proto::FunctionProto& other) {
      return imported::function_key(other) == imported::function_key(function);
    });
    if (same == model.functions().end()) {
      *model.add_functions() = function;
    } else if (same->SerializeAsString() != function.SerializeAsString()) {
      refuse("two imported models define the function {} differently", function.name());
    }
  }
  if (source.functions_size() > 0) model.set_ir_version(std::max(model.ir_version(), source.ir_version()));
}

}  // namespace

void splice(proto::ModelProto& model, const Node& node) {
  const Model::Definition& definition = *node.imported;
  proto::ModelProto source = converted(definition, static_cast<int>(model.opset_import(0).version()));
  add_dependencies(model, source);
  proto::GraphProto& graph = *source.mutable_graph();

  std::unordered_map<std::string, std::string> outer_names{{"", ""}};
  for (std::size_t index = 0; index < node.inputs.size(); ++index)
    outer_names[graph.input(static_cast<int>(index)).name()] = node.inputs[index];
  for (std::size_t index = 0; index < node.outputs.size(); ++index)
    outer_names.emplace(graph.output(static_cast<int>(index)).name(), node.outputs[index]);
  const std::string prefix = fmt::format("{}_{}/", node.origin, model.graph().node_size());
  rename_values(graph, [&](std::string& name) {
    const auto found = outer_names.find(name);
    name = found != outer_names.end() ? found->second : prefix + name;
  });

  proto::GraphProto& out = *model.mutable_graph();
  out.mutable_node()->MergeFrom(graph.node());
  out.mutable_initializer()->MergeFrom(graph.initializer());
  // An output may be an input, or another output.
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    const std::string& name = graph.output(static_cast<int>(index)).name();
    if (name == node.outputs[index]) continue;
    proto::NodeProto& copy = *out.add_node();
    copy.set_op_type("Identity");
    copy.add_input(name);
    copy.add_output(node.outputs[index]);
  }
}

}  // namespace spool::onnx
