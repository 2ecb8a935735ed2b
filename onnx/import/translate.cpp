#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "onnx/import/definition.h"
#include "onnx/import/fusion.h"
#include "src/dispatch/lazy_mode.h"

namespace spool::onnx::imported {
namespace {

/// What all graphs of a model share.
struct Library {
  Functions functions;
  std::filesystem::path path;
};

struct Scope {
  std::shared_ptr<const Library> library;
  Opsets opsets;
  std::shared_ptr<const Scope> outer = nullptr;
  int depth = 0;
  std::unordered_map<std::string, int> slots = {};

  Reference find(const std::string& name) const {
    if (name.empty()) return {};
    int levels_out = 0;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer.get(), ++levels_out) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end()) return {levels_out, found->second};
    }
    throw Error(fmt::format("the value \"{:.200}\" is missing: it is no input, initializer or output of a node", name));
  }
};

std::shared_ptr<const Graph> translate_graph(const proto::GraphProto& source, Scope names,
                                             const Strings& more_inputs = {});

Scope within(const std::shared_ptr<const Scope>& outer) {
  return {outer->library, outer->opsets, outer, outer->depth + 1};
}

AttributeValue translate_attribute(const proto::AttributeProto& attribute, const std::shared_ptr<const Scope>& scope) {
  using Type = proto::AttributeProto;
  switch (attribute.type()) {
    case Type::INT:
      return int64_t{attribute.i()};
    case Type::FLOAT:
      return double{attribute.f()};
    case Type::STRING:
      return attribute.s();
    case Type::INTS:
      return Integers(attribute.ints().begin(), attribute.ints().end());
    case Type::FLOATS:
      return Reals(attribute.floats().begin(), attribute.floats().end());
    case Type::STRINGS:
      return Strings(attribute.strings().begin(), attribute.strings().end());
    case Type::TENSOR:
      return decode_tensor(attribute.t(), scope->library->path);
    case Type::GRAPH:
      return translate_graph(attribute.g(), within(scope));
    case Type::TYPE_PROTO:
      return std::string();  // The type of an empty optional, which no result depends on.
    default:
      throw Error(fmt::format("the attribute {:.100} is of a type that Spool lacks", attribute.name()));
  }
}

/// A function's body may depend on the types of its inputs, so it is translated when they are known.
class Bodies {
 public:
  Bodies(proto::NodeProto node, std::shared_ptr<const Scope> scope, std::vector<int> outputs)
      : node_(std::move(node)), scope_(std::move(scope)), outputs_(std::move(outputs)) {}

  std::shared_ptr<const Graph> get(std::span<const Datum> inputs) {
    const std::scoped_lock lock(mutex_);
    // Few bodies depend on sizes, and the others are shared by all.
    for (const bool with_sizes : {false, true}) {
      std::vector<int64_t> types{with_sizes ? 1 : 0};
      for (const Datum& input : inputs) {
        const Tensor& x = input.tensor;
        types.push_back(x.defined() ? static_cast<int>(x.dtype()) * 16 + x.dim() : -1);
        if (with_sizes && x.defined()) types.insert(types.end(), x.shape().begin(), x.shape().end());
      }
      auto found = by_types_.find(types);
      if (found == by_types_.end()) found = by_types_.emplace(types, translate_for(inputs, with_sizes)).first;
      if (found->second) return found->second;
    }
    throw Error("Spool lacks this operator, or this form of it");
  }

 private:
  std::shared_ptr<const Graph> translate_for(std::span<const Datum> inputs, bool with_sizes) const {
    const LazyMode::Scope constants_at_once(nullptr);
    std::optional<proto::FunctionProto> body =
        function_body(node_, scope_->opsets, scope_->library->functions, inputs, with_sizes);
    if (!body) return nullptr;
    proto::GraphProto graph;
    graph.mutable_node()->Swap(body->mutable_node());
    for (const std::string& name : body->input()) graph.add_input()->set_name(name);
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      if (outputs_[output] < 0) continue;
      require(output < body->output_size(), "its function has only {} outputs", body->output_size());
      graph.add_output()->set_name(body->output(output));
    }
    sort_nodes(graph);
    Scope scope = within(scope_);
    for (const auto& [domain, version] : opsets_of(body->opset_import())) scope.opsets[domain] = version;
    // Only a graph that the caller passed may see the caller's values.
    if (std::ranges::none_of(node_.attribute(), &proto::AttributeProto::has_g)) scope.outer = nullptr;
    return translate_graph(graph, std::move(scope));
  }

  proto::NodeProto node_;
  std::shared_ptr<const Scope> scope_;
  std::vector<int> outputs_;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Graph>> by_types_;
};

Node translate_node(const proto::NodeProto& source, const std::shared_ptr<const Scope>& scope,
                    const std::unordered_set<std::string>& used) {
  const std::string key = function_key(source);
  const auto opset = scope->opsets.find(domain_of(source.domain()));
  Node node{source.op_type(), label_of(source), opset != scope->opsets.end() ? opset->second : 0};
  for (const std::string& name : source.input()) node.inputs.push_back(scope->find(name));
  for (const std::string& name : source.output())
    node.outputs.push_back(used.contains(name) ? scope->find(name).slot : -1);

  const auto importer = importers().find(key);
  if (importer != importers().end() && !scope->library->functions.contains(key)) {
    node.importer = &importer->second;
    for (const proto::AttributeProto& attribute : source.attribute())
      node.attributes.emplace(attribute.name(), translate_attribute(attribute, scope));
    node.follows_from_inputs = !key.starts_with("Random") && key != "Multinomial" && key != "Dropout" &&
                               key.find("Sequence") == std::string::npos &&
                               std::ranges::none_of(source.attribute(), &proto::AttributeProto::has_g);
  }
  if (node.importer == nullptr || node.importer->applies != nullptr) {
    node.body = std::bind_front(&Bodies::get, std::make_shared<Bodies>(source, scope, node.outputs));
  }
  return node;
}

Datum constant(const Tensor& tensor) {
  tensor.impl().storage->is_weight = true;
  return {.tensor = tensor, .on_host = true};
}

Tensor value_of_constant(const Node& node) {
  const Frame none{Device::cpu()};
  return node.importer
      ->run({node.type, node.opset, node.attributes, node.outputs, {}, none.device, false, none, *node.derived_weights})
      .at(0)
      .tensor;
}

/// `is_needed` tells for each slot whether something after these nodes reads it.
void find_last_uses(std::vector<Node>& nodes, std::vector<bool>& is_needed) {
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const int slot : node->reads) {
      if (!is_needed[slot]) node->last_uses.push_back(slot);
    }
    find_last_uses(node->parts, is_needed);
    for (const int slot : node->reads) is_needed[slot] = true;
  }
}

void find_last_uses(Graph& graph) {
  std::vector<bool> is_output(graph.slots.size());
  for (const auto [levels_out, slot] : graph.outputs) {
    if (levels_out == 0 && slot >= 0) is_output[slot] = true;
  }
  find_last_uses(graph.nodes, is_output);
}

std::shared_ptr<const Graph> translate_graph(const proto::GraphProto& source, Scope names, const Strings& more_inputs) {
  require(names.depth <= 2 * kDeepestNesting, "graphs and functions nest more than {} deep", kDeepestNesting);
  require(source.sparse_initializer_size() == 0, "it has sparse initializers, which Spool lacks");
  auto graph = std::make_shared<Graph>();
  const auto declare = [&](const std::string& name, const Datum& datum = {}) {
    names.slots[name] = static_cast<int>(graph->slots.size());
    graph->slots.push_back(datum);
  };
  for (const proto::ValueInfoProto& input : source.input()) declare(input.name());
  std::ranges::for_each(more_inputs, declare);
  graph->input_count = graph->slots.size();
  for (const proto::TensorProto& tensor : source.initializer())
    declare(tensor.name(), constant(decode_tensor(tensor, names.library->path)));
  for (const proto::NodeProto& node : source.node()) std::ranges::for_each(node.output(), declare);
  const auto scope = std::make_shared<const Scope>(std::move(names));

  // From the end, so that a node comes after all that use its outputs.
  std::unordered_set<std::string> used;
  for (const proto::ValueInfoProto& output : source.output()) {
    graph->outputs.push_back(scope->find(output.name()));
    graph->output_info.push_back(describe(output));
    used.insert(output.name());
  }
  used.erase("");
  for (auto each = source.node().rbegin(); each != source.node().rend(); ++each) {
    try {
      Node node = translate_node(*each, scope, used);
      for (const std::string& name : names_read(*each)) {
        used.insert(name);
        if (const Reference read = scope->find(name); read.levels_out == 0) node.reads.push_back(read.slot);
      }
      if (node.type == "Constant" && node.importer != nullptr && node.outputs.size() == 1 && node.outputs[0] >= 0) {
        graph->slots[node.outputs[0]] = constant(value_of_constant(node));
      } else {
        graph->nodes.push_back(std::move(node));
      }
    } catch (const Error& error) {
      throw Error(fmt::format("{}; at {}", error.what(), label_of(*each)));
    }
  }
  std::ranges::reverse(graph->nodes);
  fuse_nodes(*graph);
  find_last_uses(*graph);
  return graph;
}

}  // namespace

std::shared_ptr<const Graph> translate(const Model::Definition& definition, const std::filesystem::path& path) {
  Strings weights;
  for (const Model::Definition::Weight& weight : definition.weights) weights.push_back(weight.name);
  const proto::ModelProto& model = definition.model;
  return translate_graph(
      model.graph(),
      {std::make_shared<const Library>(Library{functions_of(model), path}), opsets_of(model.opset_import())}, weights);
}

}  // namespace spool::onnx::imported
