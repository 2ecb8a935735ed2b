#include "onnx/export/writer.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>
#include <onnx/shape_inference/implementation.h>

#include <array>
#include <optional>
#include <unordered_map>

#include "onnx/export/model_file.h"
#include "onnx/export/splice.h"
#include "spool/onnx.h"
#include "spool/ops/creation.h"
#include "src/tensor/tensor_impl.h"

namespace spool::onnx {
namespace {

constexpr int kOldestOpset = 17;
/// The IR version that each opset from the oldest on came with.
constexpr std::array kIrVersions{8, 8, 9, 9, 10, 10, 11, 12, 13, 13, 13};

struct AttributeSetter {
  void operator()(int64_t value) const { typed(proto::AttributeProto::INT).set_i(value); }
  void operator()(float value) const { typed(proto::AttributeProto::FLOAT).set_f(value); }
  void operator()(const std::string& value) const { typed(proto::AttributeProto::STRING).set_s(value); }
  void operator()(const Integers& values) const {
    typed(proto::AttributeProto::INTS).mutable_ints()->Add(values.begin(), values.end());
  }
  void operator()(const Names& values) const {
    typed(proto::AttributeProto::STRINGS).mutable_strings()->Add(values.begin(), values.end());
  }

  proto::AttributeProto& typed(proto::AttributeProto::AttributeType type) const {
    attribute.set_type(type);
    return attribute;
  }

  proto::AttributeProto& attribute;
};

void fill(proto::NodeProto& out, const Node& node) {
  out.set_op_type(node.type);
  out.set_name(node.outputs[0]);
  out.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
  out.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
  for (const Attribute& attribute : node.attributes) {
    proto::AttributeProto& each = *out.add_attribute();
    each.set_name(attribute.name);
    std::visit(AttributeSetter{each}, attribute.value);
  }
}

void fill(proto::ValueInfoProto& out, const Shaped& value) {
  out.set_name(value.name);
  proto::TypeProto::Tensor& type = *out.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(element_type(value.dtype)));
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (int axis = 0; axis < value.shape.size(); ++axis) {
    if (axis < std::ssize(value.axis_names) && !value.axis_names[axis].empty()) {
      shape.add_dim()->set_dim_param(value.axis_names[axis]);
    } else {
      shape.add_dim()->set_dim_value(value.shape[axis]);
    }
  }
}

Tensor tensor_of(const Numbers& numbers) {
  const Shape shape = numbers.is_scalar ? Shape{} : Shape{std::ssize(numbers.values)};
  const Tensor result = zeros({shape.numel()}, {.dtype = numbers.dtype});
  for (int64_t index = 0; index < shape.numel(); ++index) result[index].fill_(numbers.values[index]);
  return result.reshape(shape);
}

/// Says of each initializer what it is in the model, as PyTorch's exporter does.
void mark_initializers(proto::GraphProto& graph, std::span<const Initializer> weights) {
  std::unordered_map<std::string_view, const char*> kinds;
  for (const Initializer& each : weights) {
    if (each.is_trained || each.tensor.impl().storage->is_weight)
      kinds[each.name] = each.is_trained ? "PARAMETER" : "BUFFER";
  }
  for (const proto::TensorProto& tensor : graph.initializer()) {
    proto::ValueInfoProto& info = *graph.add_value_info();
    info.set_name(tensor.name());
    proto::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor.data_type());
    proto::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t size : tensor.dims()) shape.add_dim()->set_dim_value(size);

    proto::StringStringEntryProto mark;
    mark.set_key("pkg.torch.export.graph_signature.InputSpec.kind");
    mark.set_value(kinds.try_emplace(tensor.name(), "CONSTANT_TENSOR").first->second);
    // ONNX before 1.16 lacks `metadata_props`, field 4, but keeps it if it is parsed. Its length fits one byte.
    constexpr char kMetadataTag = 4 << 3 | 2;
    const std::string bytes = mark.SerializeAsString();
    if (!info.MergeFromString(std::string{kMetadataTag, static_cast<char>(bytes.size())} + bytes))
      refuse("protobuf does not take the mark of {}", tensor.name());
  }
}

void check_types_and_shapes(proto::ModelProto& model) {
  // Inference rewrites what it is given.
  const auto outputs = model.graph().output();
  try {
    proto::shape_inference::InferShapes(model, proto::OpSchemaRegistry::Instance(),
                                        proto::ShapeInferenceOptions{true, 1, false});
  } catch (const std::exception& error) {
    refuse("ONNX does not allow the graph: {}", error.what());
  }
  model.mutable_graph()->clear_value_info();
  *model.mutable_graph()->mutable_output() = outputs;
}

}  // namespace

int newest_opset() {
  const int known = proto::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at(proto::ONNX_DOMAIN).second;
  return std::min(known, kOldestOpset + static_cast<int>(kIrVersions.size()) - 1);
}

void require_known_opset(int opset) {
  if (opset < kOldestOpset || opset > newest_opset())
    refuse("the opset must be from {} to {}, not {}", kOldestOpset, newest_opset(), opset);
}

void write_model(const std::filesystem::path& path, const Graph& graph, int opset) {
  proto::ModelProto model;
  model.set_ir_version(kIrVersions.at(opset - kOldestOpset));
  model.set_producer_name("spool");
  model.set_producer_version(SPOOL_VERSION);
  model.add_opset_import()->set_version(opset);
  proto::GraphProto& out = *model.mutable_graph();
  out.set_name("model");
  for (const Shaped& input : graph.inputs) fill(*out.add_input(), input);
  for (const Shaped& output : graph.outputs) fill(*out.add_output(), output);
  for (const Node& node : graph.nodes) node.imported != nullptr ? splice(model, node) : fill(*out.add_node(), node);
  for (const Numbers& numbers : graph.numbers)
    encode_tensor(*out.add_initializer(), {numbers.name, tensor_of(numbers), false});
  finish_model(path, model, graph.initializers, [&](proto::ModelProto& whole) {
    check_types_and_shapes(whole);
    mark_initializers(*whole.mutable_graph(), graph.initializers);
  });
}

}  // namespace spool::onnx
