#include "onnx/import/weights/uses.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/element_type.h"

namespace spool::onnx::imported {
namespace {

constexpr Use kSetting = 0;
constexpr Use kOperand = kRead | kGradient;
constexpr Use kWeight = kOperand | kLayer;
constexpr Use kDirect = kRead | kFilter | kStatistic;

/// How an operator uses each of its inputs. The last holds for any further ones.
Use use_of_input(const proto::NodeProto& node, int input) {
  static const auto& by_operator = *new std::map<std::string_view, std::vector<Use>>{
      {"BatchNormalization", {kOperand, kWeight, kWeight, kStatistic}},
      {"Conv", {kOperand, kWeight | kFilter, kWeight}},
      {"ConvTranspose", {kOperand, kWeight | kFilter, kWeight}},
      {"DeformConv", {kOperand, kWeight, kOperand, kWeight, kOperand}},
      {"Einsum", {kWeight}},
      {"Gather", {kOperand | kTable, kRead}},
      {"Gemm", {kWeight}},
      {"MatMul", {kWeight}},
      {"GRU", {kOperand, kWeight, kWeight, kWeight, kOperand}},
      {"LSTM", {kOperand, kWeight, kWeight, kWeight, kRead, kOperand, kOperand, kWeight}},
      {"RNN", {kOperand, kWeight, kWeight, kWeight, kOperand}},
      {"GroupNormalization", {kOperand, kWeight}},
      {"InstanceNormalization", {kOperand, kWeight}},
      {"LayerNormalization", {kOperand, kWeight}},
      {"RMSNormalization", {kOperand, kWeight}},
      {"PRelu", {kOperand, kWeight}},
      {"Cos", {kOperand | kAngle}},
      {"Sin", {kOperand | kAngle}},
      {"Exp", {kOperand | kLogarithm}},
      {"Pow", {kOperand, kExponent}},

      {"CastLike", {kOperand, kSetting}},
      {"Clip", {kOperand, kSetting}},
      {"DequantizeLinear", {kOperand, kSetting}},
      {"Dropout", {kOperand, kSetting}},
      {"NonMaxSuppression", {kRead, kRead, kSetting}},
      {"OneHot", {kRead, kSetting}},
      {"Pad", {kOperand, kSetting}},
      {"QuantizeLinear", {kRead, kSetting}},
      {"Range", {kSetting}},
      {"Resize", {kOperand, kSetting}},
      {"RotaryEmbedding", {kOperand, kSetting}},
      {"Shape", {kSetting}},
      {"Upsample", {kOperand, kSetting}},
      {"NegativeLogLikelihoodLoss", {kOperand, kRead}},
      {"SoftmaxCrossEntropyLoss", {kOperand, kRead}},
      {"STFT", {kOperand, kRead}},

      {"SimplifiedLayerNormalization", {kOperand, kWeight}},
      {"com.microsoft.Attention", {kOperand, kWeight, kWeight, kOperand}},
      {"com.microsoft.BiasGelu", {kOperand, kWeight}},
      {"com.microsoft.EmbedLayerNormalization", {kWeight}},
      {"com.microsoft.FastGelu", {kOperand, kWeight}},
      {"com.microsoft.FusedConv", {kOperand, kWeight | kFilter, kWeight, kOperand}},
      {"com.microsoft.FusedGemm", {kWeight}},
      {"com.microsoft.FusedMatMul", {kWeight}},
      {"com.microsoft.GroupQueryAttention", {kOperand, kOperand, kOperand, kOperand, kOperand, kSetting}},
      {"com.microsoft.MultiHeadAttention", {kOperand, kOperand, kOperand, kWeight, kOperand}},
      {"com.microsoft.RotaryEmbedding", {kOperand, kSetting}},
      {"com.microsoft.SkipLayerNormalization", {kOperand, kOperand, kWeight}},
      {"com.microsoft.SkipSimplifiedLayerNormalization", {kOperand, kOperand, kWeight}},

      {"com.microsoft.DequantizeLinear", {kSetting}},
      {"com.microsoft.DynamicQuantizeLSTM", {kRead, kSetting, kSetting, kWeight, kSetting}},
      {"com.microsoft.DynamicQuantizeMatMul", {kRead, kSetting, kSetting, kSetting, kWeight}},
      {"com.microsoft.MatMulIntegerToFloat", {kSetting, kSetting, kSetting, kSetting, kSetting, kSetting, kWeight}},
      {"com.microsoft.MatMulNBits", {kOperand, kSetting, kSetting, kSetting, kSetting, kWeight}},
      {"com.microsoft.QAttention", {kSetting, kSetting, kWeight, kSetting}},
      {"com.microsoft.QEmbedLayerNormalization", {kSetting}},
      {"com.microsoft.QGemm", {kSetting}},
      {"com.microsoft.QuantizeLinear", {kRead, kSetting}},
  };
  static const auto& without_gradient = *new std::unordered_set<std::string_view>{
      "ArgMax", "ArgMin", "Ceil", "DynamicQuantizeLinear", "Equal",   "Floor", "Greater", "GreaterOrEqual",
      "IsInf",  "IsNaN",  "Less", "LessOrEqual",           "NonZero", "Round", "Sign",    "Size"};
  const std::string& type = node.op_type();
  if (type.starts_with("QLinear")) return kSetting;
  const auto is_to_integers = [](const proto::AttributeProto& each) {
    return each.name() == "to" && !is_floating(dtype_for(each.i()).value_or(DType::f32));
  };
  if (without_gradient.contains(type) || (type == "Cast" && std::ranges::any_of(node.attribute(), is_to_integers)))
    return kRead;
  const auto found = by_operator.find(function_key(node));
  if (found == by_operator.end()) return kOperand;
  return found->second[std::min<std::size_t>(input, found->second.size() - 1)];
}

bool is_one_of(const proto::NodeProto& node, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, node.op_type()) > 0;
}

/// Whether the result holds that input's elements and little else.
bool rearranges(const proto::NodeProto& node, int input) {
  return node.op_type() == "Concat" ||
         (input == 0 &&
          is_one_of(node, {"Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Resize",
                           "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}));
}

/// What a value is made from.
enum class Source : std::uint8_t {
  other,
  stored,      ///< Stored tensors alone.
  input,       ///< An input, with stored tensors in plain arithmetic.
  prepared,    ///< The same for a colour image, or for an input from which something has been subtracted.
  product,     ///< The product with a stored matrix or filter.
  step_width,  ///< The scale of a dynamic quantization.
};

class UseFinder {
 public:
  explicit UseFinder(const Functions& functions, std::map<std::string, std::vector<Use>>& by_function)
      : functions_(functions), by_function_(by_function) {}

  void note_inputs(const proto::GraphProto& graph) {
    for (const proto::ValueInfoProto& input : graph.input()) {
      const Integers sizes = describe(input).sizes.value_or(Integers());
      const bool is_image = sizes.size() == 4 && (sizes[1] == 3 || sizes[3] == 3);
      sources_[input.name()] = is_image ? Source::prepared : Source::input;
    }
  }

  Uses find(const proto::GraphProto& graph) {
    note_sources(graph);
    note_uses(graph);
    return std::move(uses_);
  }

 private:
  Source source_of(const proto::NodeProto& node, int input) const {
    const auto found = input < node.input_size() ? sources_.find(node.input(input)) : sources_.end();
    return found == sources_.end() ? Source::other : found->second;
  }

  static bool is_raw(Source source) { return source == Source::input || source == Source::prepared; }

  Source source_of_result(const proto::NodeProto& node) const {
    const Source first = source_of(node, 0);
    const Source second = source_of(node, 1);
    if (node.op_type() == "Constant") return Source::stored;
    if (node.op_type() != "Concat" && rearranges(node, 0)) return first;
    if (first != Source::stored && second != Source::stored) return Source::other;
    const Source other = first == Source::stored ? second : first;
    if (is_one_of(node, {"Conv", "ConvTranspose", "FusedMatMul", "Gemm", "MatMul", "MatMulNBits"}))
      return Source::product;
    if (!is_one_of(node, {"Add", "Div", "Mul", "Sub"}) || !is_raw(other)) return Source::other;
    return node.op_type() == "Sub" ? Source::prepared : other;
  }

  void note_sources(const proto::GraphProto& graph) {
    for (const proto::TensorProto& tensor : graph.initializer()) sources_[tensor.name()] = Source::stored;
    for (const proto::NodeProto& node : graph.node()) {
      for (const proto::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) note_sources(attribute.g());
      }
      const Source source = source_of_result(node);
      for (const std::string& output : node.output()) sources_[output] = source;
      if (node.op_type() == "DynamicQuantizeLinear" && node.output_size() > 1)
        sources_[node.output(1)] = Source::step_width;
    }
  }

  /// In arithmetic, the other operand tells what this one is for.
  Use use_in_arithmetic(const proto::NodeProto& node, int input) const {
    const Source other = source_of(node, 1 - input);
    if (other == Source::step_width) return kRead;
    if (other == Source::product && node.op_type() == "Add") return kOperand | kOffset;
    const bool standardizes = is_one_of(node, {"Sub", "Div"}) ? input == 1 && is_raw(other) : other == Source::prepared;
    return standardizes ? kOperand | kStandardizes : kOperand;
  }

  const std::vector<Use>& uses_within(const std::string& key) {
    if (const auto known = by_function_.find(key); known != by_function_.end()) return known->second;
    const proto::FunctionProto& function = *functions_.at(key);
    proto::GraphProto body;
    *body.mutable_node() = function.node();
    for (const std::string& name : function.output()) body.add_output()->set_name(name);
    sort_nodes(body);
    Uses inner = UseFinder(functions_, by_function_).find(body);
    std::vector<Use>& uses = by_function_[key];
    for (const std::string& name : function.input()) uses.push_back(inner[name] | kRead);
    return uses;
  }

  Use own_use(const proto::NodeProto& node, int input) {
    if (const std::string key = function_key(node); functions_.contains(key)) {
      const std::vector<Use>& uses = uses_within(key);
      return input < std::ssize(uses) ? uses[input] : kRead;
    }
    if (input < 2 && is_one_of(node, {"Add", "Div", "Mul", "Sub"})) return use_in_arithmetic(node, input);
    return use_of_input(node, input);
  }

  // From the end, so that the uses of a node's results are known.
  void note_uses(const proto::GraphProto& graph) {
    for (const proto::ValueInfoProto& output : graph.output()) uses_[output.name()] |= kOperand;
    for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
      Use later = 0;
      for (const std::string& output : node->output()) later |= output.empty() ? 0 : uses_[output] & ~kDirect;
      for (int input = 0; input < node->input_size(); ++input) {
        Use use = own_use(*node, input);
        if ((use & kGradient) != 0 && rearranges(*node, input)) use |= later;
        if (is_one_of(*node, {"Einsum", "MatMul", "Mul"})) use |= later & kAngle;
        uses_[node->input(input)] |= (later & kGradient) != 0 ? use : use & kDirect;
      }
      for (const proto::AttributeProto& attribute : node->attribute()) {
        if (attribute.has_g()) note_uses(attribute.g());
      }
    }
  }

  const Functions& functions_;
  std::map<std::string, std::vector<Use>>& by_function_;
  std::unordered_map<std::string, Source> sources_;
  Uses uses_;
};

}  // namespace

Uses find_uses(const proto::GraphProto& graph, const Functions& functions) {
  std::map<std::string, std::vector<Use>> by_function;
  UseFinder finder(functions, by_function);
  finder.note_inputs(graph);
  return finder.find(graph);
}

}  // namespace spool::onnx::imported
