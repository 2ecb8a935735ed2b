#include <algorithm>
#include <unordered_map>

#include "onnx/import/definition.h"
#include "src/ops/copy.h"

namespace spool::onnx::imported {
namespace {

/// In rising order of precedence: one use as a statistic keeps a tensor from being trained.
enum class Use : std::uint8_t { setting, operand, filter, statistic };

Use use_of(const proto::NodeProto& node, int input) {
  // The first input from which on an operator's inputs are settings.
  static const auto& settings_from = *new std::map<std::string_view, int>{
      {"CastLike", 1},
      {"Clip", 1},
      {"DequantizeLinear", 1},
      {"Dropout", 1},
      {"NonMaxSuppression", 2},
      {"OneHot", 1},
      {"Pad", 1},
      {"Pow", 1},
      {"QLinearConv", 0},
      {"QLinearMatMul", 0},
      {"QuantizeLinear", 1},
      {"Range", 0},
      {"Resize", 1},
      {"RotaryEmbedding", 1},
      {"Shape", 0},
      {"Upsample", 1},
  };
  const std::string& type = node.op_type();
  if (type == "BatchNormalization" && input >= 3) return Use::statistic;
  if ((type == "Conv" || type == "ConvTranspose") && input == 1) return Use::filter;
  const auto found = settings_from.find(type);
  return found != settings_from.end() && input >= found->second ? Use::setting : Use::operand;
}

void note_uses(const proto::GraphProto& graph, std::unordered_map<std::string, Use>& uses) {
  const auto note = [&](const std::string& name, Use use) { uses[name] = std::max(uses[name], use); };
  for (const proto::ValueInfoProto& output : graph.output()) note(output.name(), Use::operand);
  for (const proto::NodeProto& node : graph.node()) {
    for (int input = 0; input < node.input_size(); ++input) note(node.input(input), use_of(node, input));
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) note_uses(attribute.g(), uses);
    }
  }
}

/// PyTorch's exporter stores vectors that happen to be equal once, and gives the others their names with Identity
/// nodes. In training they must be free to differ.
void separate_equal_vectors(proto::GraphProto& graph) {
  constexpr std::size_t kMostBytes = 1 << 16;
  std::unordered_map<std::string, int> vectors;
  for (int index = 0; index < graph.initializer_size(); ++index) {
    const proto::TensorProto& tensor = graph.initializer(index);
    if (tensor.dims_size() == 1 && tensor.ByteSizeLong() <= kMostBytes) vectors[tensor.name()] = index;
  }
  google::protobuf::RepeatedPtrField<proto::NodeProto> kept;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    if (function_key(node) == "Identity" && node.input_size() == 1 && node.output_size() == 1 &&
        vectors.contains(node.input(0))) {
      proto::TensorProto copy = graph.initializer(vectors.at(node.input(0)));
      copy.set_name(node.output(0));
      graph.mutable_initializer()->Add(std::move(copy));
    } else {
      kept.Add(std::move(node));
    }
  }
  graph.mutable_node()->Swap(&kept);
}

}  // namespace

StateDict take_weights(proto::GraphProto& graph, const std::filesystem::path& path) {
  constexpr int64_t kMostOnHost = 256;
  separate_equal_vectors(graph);
  std::unordered_map<std::string, Use> uses;
  note_uses(graph, uses);

  StateDict weights;
  google::protobuf::RepeatedPtrField<proto::TensorProto> constants;
  for (proto::TensorProto& entry : *graph.mutable_initializer()) {
    proto::TensorProto stored;  // Each is freed as it is converted.
    stored.Swap(&entry);
    const auto use = uses.extract(stored.name());
    if (use.empty()) continue;
    Tensor tensor = decode_tensor(stored, path);
    const bool is_operand = use.mapped() == Use::operand || use.mapped() == Use::filter;
    const bool is_trained =
        is_operand && is_floating(tensor.dtype()) && tensor.dim() > 0 && stored.doc_string() != kNotTrained;
    if (!is_trained && use.mapped() != Use::statistic && tensor.numel() <= kMostOnHost) {
      encode_tensor(*constants.Add(), {stored.name(), tensor, false});
      continue;
    }
    if (use.mapped() == Use::filter && tensor.dim() == 4) tensor = copy_in_order(tensor, channels_last());
    tensor.impl().is_parameter = is_trained;
    tensor.impl().storage->is_weight = true;
    weights.push_back({stored.name(), tensor});
  }
  graph.mutable_initializer()->Swap(&constants);
  return weights;
}

}  // namespace spool::onnx::imported
