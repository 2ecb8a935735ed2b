#include <algorithm>

#include "onnx/element_type.h"
#include "onnx/import/weights/names.h"
#include "onnx/import/weights/trained.h"
#include "onnx/import/weights/tree.h"
#include "src/ops/layout/copy.h"

namespace spool::onnx::imported {
namespace {

/// PyTorch's older exporter stores vectors that happen to be equal once, and gives the others their names with Identity
/// nodes. In training they must be free to differ. Equal matrices are taken to be tied.
void separate_equal_vectors(proto::GraphProto& graph, Copies& copies) {
  constexpr std::size_t kMostBytes = 1 << 16;
  std::unordered_map<std::string, const proto::TensorProto*> vectors;
  for (const proto::TensorProto& tensor : graph.initializer()) {
    if (std::ranges::count(tensor.dims(), 1) + 1 >= tensor.dims_size() && tensor.ByteSizeLong() <= kMostBytes)
      vectors[tensor.name()] = &tensor;
  }
  google::protobuf::RepeatedPtrField<proto::NodeProto> kept;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    const bool is_alias = function_key(node) == "Identity" && node.input_size() == 1 && node.output_size() == 1;
    const proto::TensorProto* original = is_alias && vectors.contains(node.input(0)) ? vectors[node.input(0)] : nullptr;
    if (original == nullptr || (original->dims_size() != 1 && is_generated(node.output(0)))) {
      kept.Add(std::move(node));
      continue;
    }
    (*graph.add_initializer() = *original).set_name(node.output(0));
    if (original->dims_size() != 1) copies.emplace(node.output(0), original->name());
  }
  graph.mutable_node()->Swap(&kept);
}

bool holds_reals(const proto::TensorProto& tensor) {
  return is_floating(dtype_for(tensor.data_type()).value_or(DType::i64));
}

struct Candidate : Stored {
  proto::GraphProto* graph = nullptr;  ///< The one that holds it.
  std::string outer_name = {};         ///< The name that it can have in the main graph.
  bool is_trained = false;
  bool is_state = false;   ///< It becomes a parameter or a buffer, and does not stay a constant of the graph.
  bool was_state = false;  ///< In the Spool that wrote checkpoints of version 1, as is the next.
  bool was_parameter = false;
  std::string path = {};  ///< Its dotted name in the model.
};

/// Chooses the model's parameters and buffers among the tensors of a graph and its subgraphs.
class WeightTaker {
 public:
  WeightTaker(proto::ModelProto& model, std::filesystem::path path)
      : main_(*model.mutable_graph()),
        path_(std::move(path)),
        file_{model.producer_name(), read_marks(main_), std::ranges::any_of(main_.initializer(), holds_reals)} {
    separate_equal_vectors(main_, copies_);
    restore_parameters(main_, path_, file_.marks, copies_);
    uses_ = find_uses(main_, functions_of(model));
    // Each is freed as it is converted.
    for (proto::TensorProto& entry : *main_.mutable_initializer()) add(proto::TensorProto(std::move(entry)), main_);
    collect(main_);
    main_.clear_initializer();
    name_in_main_graph();
    name_paths();
  }

  /// A whole module's name covers its parameters and buffers, but not the constants of its formulas.
  void choose(const LoadOptions& options) {
    std::map<std::string, bool> choices;  // A module comes before what is in it.
    for (const std::string& name : options.trained) choices[name] = true;
    for (const std::string& name : options.not_trained)
      require(!choices[name], "\"{}\" is to be both trained and not trained", name);
    for (const bool is_exact : {false, true}) {
      for (const auto& [name, is_trained] : choices) apply(name, is_trained, is_exact);
    }
  }

  std::vector<TakenWeight> take() {
    std::vector<TakenWeight> weights;
    auto earlier = earlier_paths();
    std::map<proto::GraphProto*, std::unordered_map<std::string, std::string>> moved;
    for (Candidate& each : candidates_) {
      if (!each.is_state) {
        if (is_main_initializer(each)) encode_tensor(*main_.add_initializer(), {each.name, each.tensor, false});
        continue;
      }
      const std::string& name = each.outer_name;
      moved[each.graph].emplace(each.name, name);
      if ((each.use & kFilter) != 0 && each.tensor.dim() == 4)
        each.tensor = copy_in_order(each.tensor, channels_last());
      each.tensor.impl().is_parameter = each.is_trained;
      each.tensor.impl().storage->is_weight = true;
      const std::string& original = copies_.contains(each.name) ? copies_.at(each.name) : each.name;
      weights.push_back(
          {name, each.path, each.tensor, is_main_initializer(each) ? earlier[original] : "", each.was_parameter});
    }
    for (const auto& [graph, names] : moved) remove(*graph, names);
    return weights;
  }

 private:
  bool is_main_initializer(const Candidate& each) const { return each.graph == &main_ && !each.is_node; }

  std::unordered_map<std::string, std::string> earlier_paths() const {
    Strings names;
    for (const Candidate& each : candidates_) {
      if (each.was_state) names.push_back(each.name);
    }
    std::unordered_map<std::string, std::string> paths;
    for (auto name = names.begin(); const std::string& path : valid_paths(names)) paths.emplace(*name++, path);
    return paths;
  }

  void add(const proto::TensorProto& tensor, proto::GraphProto& graph, const std::string* output = nullptr) {
    constexpr int64_t kMostOnHost = 256;
    const std::string& name = output != nullptr ? *output : tensor.name();
    if (output == nullptr) ++definitions_[name];
    if (!uses_.contains(name) || name.empty()) return;
    Candidate& each = candidates_.emplace_back(Candidate{
        {name, decode_tensor(tensor, path_), uses_.at(name), tensor.doc_string(), output != nullptr}, &graph});
    each.is_trained = is_meant_to_be_trained(each, file_);
    const bool is_operand = (each.use & kRead) != 0 && is_floating(each.tensor.dtype()) && each.tensor.dim() > 0 &&
                            each.doc_string != kNotTrained;
    const bool is_statistic = (each.use & kStatistic) != 0;
    const bool is_kept = is_main_initializer(each) && (is_operand || is_statistic || each.tensor.numel() > kMostOnHost);
    each.is_state = each.is_trained || is_statistic || each.doc_string == kBuffer || is_kept;
    each.was_state = is_kept && !copies_.contains(name);
    each.was_parameter = each.was_state && is_operand && !is_statistic;
  }

  void collect(proto::GraphProto& graph) {
    for (const auto* values : {&graph.input(), &graph.output()}) {
      for (const proto::ValueInfoProto& value : *values) ++definitions_[value.name()];
    }
    for (const proto::TensorProto& tensor : graph.initializer()) {
      if (&graph == &main_) break;
      holds_reals(tensor) ? add(tensor, graph) : static_cast<void>(++definitions_[tensor.name()]);
    }
    for (proto::NodeProto& node : *graph.mutable_node()) {
      for (const std::string& output : node.output()) ++definitions_[output];
      for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) collect(*attribute.mutable_g());
        if (function_key(node) != "Constant" || node.output_size() != 1) continue;
        if (attribute.has_t() && holds_reals(attribute.t())) add(attribute.t(), graph, &node.output(0));
        if (attribute.floats_size() == 0) continue;
        proto::TensorProto list;
        list.set_data_type(proto::TensorProto::FLOAT);
        list.add_dims(attribute.floats_size());
        *list.mutable_float_data() = attribute.floats();
        add(list, graph, &node.output(0));
      }
    }
  }

  /// Subgraphs may repeat each other's names, and cannot give an outer value as their output.
  void name_in_main_graph() {
    std::unordered_map<std::string, int> repeats;
    for (Candidate& each : candidates_) {
      each.outer_name = each.name;
      if (each.graph == &main_ || definitions_[each.name] == 1) continue;
      do {
        each.outer_name = fmt::format("{}_{}", each.name, ++repeats[each.name]);
      } while (definitions_[each.outer_name]++ > 0);
    }
  }

  /// A tensor whose name was made up goes into the module that uses it.
  void name_paths() {
    Strings names;
    for (const Candidate& each : candidates_) names.push_back(each.name);
    auto modules = find_modules(main_, names);
    for (Candidate& each : candidates_) {
      const auto mark = file_.marks.find(each.name);
      const std::string source = mark == file_.marks.end() ? "" : mark->second.folded_from;
      std::string module = is_generated(each.name) ? modules[each.name] : "";
      if (const std::size_t dot = source.rfind('.'); dot != std::string::npos) module = source.substr(0, dot);
      each.path = each.outer_name;
      if (module.empty()) continue;
      each.path.erase(0, each.path.rfind('/') + 1);
      std::ranges::replace(each.path, '.', '_');
      each.path = module + '.' + each.path;
    }
  }

  void apply(const std::string& name, bool is_trained, bool is_exact) {
    bool is_known = false;
    for (Candidate& each : candidates_) {
      const bool is_named = each.name == name || each.path == name;
      const bool is_covered = each.is_state && is_within(each.path, name);
      is_known |= is_named || is_covered;
      if (is_exact ? !is_named : !is_covered) continue;
      require(!is_exact || !is_trained || can_be_trained(each),
              "\"{}\" cannot be trained: it is a running statistic, or is not floating-point", name);
      each.is_trained = is_trained && can_be_trained(each);
      each.is_state |= each.is_trained;
    }
    require(is_known, "there is no floating-point tensor or module \"{}\" to train or not to train", name);
  }

  /// `names` has the name in the main graph for each tensor that has moved there.
  static void remove(proto::GraphProto& graph, const std::unordered_map<std::string, std::string>& names) {
    auto& tensors = *graph.mutable_initializer();
    tensors.erase(
        std::remove_if(tensors.begin(), tensors.end(), [&](const auto& each) { return names.contains(each.name()); }),
        tensors.end());
    google::protobuf::RepeatedPtrField<proto::NodeProto> nodes;
    for (const auto& [inner, outer] : names) {
      if (inner == outer) continue;
      proto::NodeProto& alias = *nodes.Add();
      alias.set_op_type("Identity");
      alias.add_input(outer);
      alias.add_output(inner);
    }
    for (proto::NodeProto& node : *graph.mutable_node()) {
      if (node.output_size() != 1 || !names.contains(node.output(0))) *nodes.Add() = std::move(node);
    }
    graph.mutable_node()->Swap(&nodes);
  }

  proto::GraphProto& main_;
  std::filesystem::path path_;
  Provenance file_;
  Copies copies_;
  Uses uses_;
  std::unordered_map<std::string, int> definitions_;  ///< How often each name is defined, or is a graph's output.
  std::vector<Candidate> candidates_;
};

}  // namespace

std::vector<TakenWeight> take_weights(proto::ModelProto& model, const std::filesystem::path& path,
                                      const LoadOptions& options) {
  WeightTaker taker(model, path);
  taker.choose(options);
  std::vector<TakenWeight> weights = taker.take();
  Strings paths;
  for (const TakenWeight& weight : weights) paths.push_back(weight.path);
  for (auto next = weights.begin(); const std::string& valid : valid_paths(paths)) next++->path = valid;
  return weights;
}

}  // namespace spool::onnx::imported
