#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "layers/eval_mode.h"
#include "onnx/export/exporter.h"
#include "onnx/export/writer.h"
#include "spool/grad_mode.h"
#include "spool/onnx.h"
#include "src/dispatch/lazy_mode.h"

namespace spool::onnx {
namespace {

/// Gives the outputs their names: by renaming the node's own output where that is possible, else with an Identity.
void name_outputs(Graph& graph, Names names) {
  if (graph.outputs.empty() || (!names.empty() && names.size() != graph.outputs.size())) {
    refuse("{} outputs are named, but the model gives {}", names.size(), graph.outputs.size());
  }
  while (names.size() < graph.outputs.size()) names.push_back(fmt::format("output_{}", names.size()));
  std::unordered_set<std::string> computed;
  for (const Node& node : graph.nodes) computed.insert(node.outputs.begin(), node.outputs.end());
  std::unordered_map<std::string, std::string> renamed;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const std::string old = std::exchange(graph.outputs[index].name, names[index]);
    if (!computed.contains(old) || !renamed.emplace(old, names[index]).second) {
      graph.nodes.push_back({"Identity", {old}, {names[index]}});
    }
  }
  for (Node& node : graph.nodes) {
    for (Names* list : {&node.inputs, &node.outputs}) {
      for (std::string& name : *list) {
        if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
      }
    }
  }
}

void remove_unused(Graph& graph) {
  std::unordered_set<std::string> used;
  for (const Shaped& output : graph.outputs) used.insert(output.name);
  const auto is_unused = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](const std::string& name) { return used.contains(name); });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_unused(*node)) used.insert(node->inputs.begin(), node->inputs.end());
  }
  std::erase_if(graph.nodes, is_unused);
  std::erase_if(graph.numbers, [&](const Numbers& each) { return !used.contains(each.name); });
  std::erase_if(graph.initializers, [&](const Initializer& each) { return !used.contains(each.name); });
}

}  // namespace

void save(const std::filesystem::path& path, const Function& function, const Tensors& examples,
          const SaveOptions& options) {
  require_known_opset(options.opset);
  LazyMode::flush_active();
  const LazyMode::Scope eager(nullptr);
  const Unobserved unobserved;
  const NoGrad inference;
  const nn::EvalMode mode(options.module);
  Graph graph = trace_model(function, examples, options);
  name_outputs(graph, options.outputs);
  remove_unused(graph);
  write_model(path, graph, options.opset);
}

}  // namespace spool::onnx
