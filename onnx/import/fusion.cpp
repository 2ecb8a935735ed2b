#include "onnx/import/fusion.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "spool/ops/creation.h"

namespace spool::onnx::imported {
namespace {

/// Before this opset, operands do not broadcast as they do in NumPy.
constexpr int64_t kFirstOpset = 7;

bool is_number(const Datum& datum, double number) {
  const Tensor& constant = datum.tensor;
  if (!constant.defined() || constant.dim() > 1 || constant.numel() != 1 || !is_floating(constant.dtype()))
    return false;
  const auto rounded = full({}, number, {constant.dtype()}).item<double>();
  return constant.item<double>() == rounded ||
         (constant.dtype() == DType::f32 && std::abs(constant.item<double>() - rounded) <= 2e-7 * std::abs(rounded));
}

bool are_equal(const AttributeMap& first, const AttributeMap& second) {
  return std::ranges::equal(first, second, [](const auto& a, const auto& b) {
    const auto are_equal_as = [&]<class T>(const T* value) {
      return value != nullptr && std::holds_alternative<T>(b.second) && *value == std::get<T>(b.second);
    };
    return a.first == b.first &&
           (are_equal_as(std::get_if<int64_t>(&a.second)) || are_equal_as(std::get_if<Integers>(&a.second)));
  });
}

class Fuser {
 public:
  Fuser(Graph& graph, bool makes_inner)
      : graph_(graph),
        makes_inner_(makes_inner),
        writers_(graph.slots.size(), -1),
        readers_(graph.slots.size()),
        is_taken_(graph.nodes.size()) {
    for (int index = 0; const Node& node : graph.nodes) {
      if (node.outputs.size() == 1 && node.outputs[0] >= 0) writers_[node.outputs[0]] = index;
      for (const int slot : node.reads) ++readers_[slot];
      ++index;
    }
    for (const auto [levels_out, slot] : graph.outputs) {
      if (levels_out == 0 && slot >= 0) ++readers_[slot];
    }
  }

  // From the end, so that a large pattern takes its nodes before a small one within it can.
  void run() {
    std::vector<Node> nodes;
    for (int last = static_cast<int>(graph_.nodes.size()) - 1; last >= 0; --last) {
      if (is_taken_[last]) continue;
      std::optional<Node> fused = fuse_up_to(last);
      nodes.push_back(std::move(fused ? *fused : graph_.nodes[last]));
    }
    std::ranges::reverse(nodes);
    graph_.nodes = std::move(nodes);
  }

 private:
  struct Match {
    std::vector<Reference> inputs;
    std::set<int> nodes;
  };

  std::optional<Node> fuse_up_to(int last) {
    for (const auto& [pattern, importer, is_inner] : fusions()) {
      if (is_inner != makes_inner_) continue;
      if (Match match; matches_node(pattern, last, match) && is_closed(match)) return fused(match, importer);
    }
    return std::nullopt;
  }

  // These two leave the match as it was if they fail.

  bool matches(const Pattern& pattern, Reference value, Match& match) const {
    const bool is_own = value.levels_out == 0 && value.slot >= 0;
    if (pattern.value) return is_own && is_number(graph_.slots[value.slot], *pattern.value);
    if (!pattern.type.empty()) {
      return (is_own && writers_[value.slot] >= 0 && matches_node(pattern, writers_[value.slot], match)) ||
             (pattern.is_optional && matches(pattern.operands[0], value, match));
    }
    if (std::ssize(match.inputs) <= pattern.position) match.inputs.resize(pattern.position + 1);
    Reference& input = match.inputs[pattern.position];
    if (input.slot < 0) input = value;
    return input.slot == value.slot && input.levels_out == value.levels_out;
  }

  bool matches_node(const Pattern& pattern, int index, Match& match) const {
    const Node& node = graph_.nodes[index];
    if (is_taken_[index] || node.type != pattern.type || node.importer == nullptr || node.opset < kFirstOpset ||
        node.outputs.size() != 1 || node.inputs.size() > pattern.operands.size()) {
      return false;
    }
    for (const int other : match.nodes) {
      const Node& earlier = graph_.nodes[other];
      if (earlier.type == node.type && !are_equal(earlier.attributes, node.attributes)) return false;
    }
    std::vector<Reference> operands = node.inputs;
    operands.resize(pattern.operands.size());
    for (int order = node.type == "Add" || node.type == "Mul" ? 2 : 1; order > 0; --order) {
      Match longer = match;
      longer.nodes.insert(index);
      const auto fits = [&](const Pattern& part, Reference operand) { return matches(part, operand, longer); };
      if (std::ranges::equal(pattern.operands, operands, fits)) {
        match = std::move(longer);
        return true;
      }
      std::ranges::reverse(operands);
    }
    return false;
  }

  /// Whether only the match reads its inner results, and not as one of the fused node's inputs.
  bool is_closed(const Match& match) const {
    return std::all_of(match.nodes.begin(), std::prev(match.nodes.end()), [&](int inner) {
      const int slot = graph_.nodes[inner].outputs[0];
      int64_t reads = 0;
      for (const int reader : match.nodes) reads += std::ranges::count(graph_.nodes[reader].reads, slot);
      const auto is_it = [&](Reference input) { return input.levels_out == 0 && input.slot == slot; };
      return reads == readers_[slot] && std::ranges::none_of(match.inputs, is_it);
    });
  }

  /// Errors name its first node.
  Node fused(const Match& match, const Importer& importer) {
    const Node& first = graph_.nodes[*match.nodes.begin()];
    Node node{.type = first.type,
              .label = first.label,
              .opset = first.opset,
              .inputs = match.inputs,
              .outputs = graph_.nodes[*match.nodes.rbegin()].outputs,
              .importer = &importer};
    for (const int index : match.nodes) {
      const Node& part = node.parts.emplace_back(std::move(graph_.nodes[index]));
      node.attributes.insert(part.attributes.begin(), part.attributes.end());
      node.reads.insert(node.reads.end(), part.reads.begin(), part.reads.end());
      is_taken_[index] = true;
    }
    return node;
  }

  Graph& graph_;
  bool makes_inner_;
  std::vector<int> writers_;  ///< By slot: the node that has it as its only output, or -1.
  std::vector<int> readers_;  ///< By slot: how often it is read.
  std::vector<bool> is_taken_;
};

}  // namespace

void fuse_nodes(Graph& graph) {
  const LazyMode::Scope constants_at_once(nullptr);
  for (const bool makes_inner : {true, false}) Fuser(graph, makes_inner).run();
}

}  // namespace spool::onnx::imported
