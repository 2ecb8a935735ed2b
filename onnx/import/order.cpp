#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "onnx/import/definition.h"

namespace spool::onnx::imported {
namespace {

void add_free_names(const proto::GraphProto& graph, Strings& names) {
  std::unordered_set<std::string_view> own;
  for (const proto::ValueInfoProto& input : graph.input()) own.insert(input.name());
  for (const proto::TensorProto& tensor : graph.initializer()) own.insert(tensor.name());
  for (const proto::NodeProto& node : graph.node()) own.insert(node.output().begin(), node.output().end());
  const auto note = [&](const std::string& name) {
    if (!own.contains(name)) names.push_back(name);
  };
  for (const proto::NodeProto& node : graph.node()) std::ranges::for_each(names_read(node), note);
  for (const proto::ValueInfoProto& output : graph.output()) note(output.name());
}

std::unordered_map<std::string, int> producers_in(const proto::GraphProto& graph) {
  std::unordered_map<std::string, int> producers;
  for (const proto::ValueInfoProto& input : graph.input()) producers[input.name()] = -1;
  for (const proto::TensorProto& tensor : graph.initializer()) producers[tensor.name()] = -1;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& name : graph.node(index).output()) {
      require(name.empty() || producers.emplace(name, index).second, "the value \"{:.200}\" is defined twice", name);
    }
  }
  return producers;
}

/// The nodes that `roots` need, each after those that it reads from.
std::vector<int> depth_first(const proto::GraphProto& graph, const std::vector<std::vector<int>>& sources,
                             const std::vector<int>& roots) {
  enum class State : std::uint8_t { unseen, open, done };
  std::vector<State> states(sources.size());
  std::vector<int> order;
  std::vector<std::pair<int, std::size_t>> path;
  const auto visit = [&](int node) {
    if (states[node] == State::open) throw Error("the graph has a cycle through " + label_of(graph.node(node)));
    if (states[node] == State::done) return;
    states[node] = State::open;
    path.emplace_back(node, 0);
  };
  for (const int root : roots) {
    for (visit(root); !path.empty();) {
      auto& [node, next] = path.back();
      if (next < sources[node].size()) {
        visit(sources[node][next++]);
        continue;
      }
      states[node] = State::done;
      order.push_back(node);
      path.pop_back();
    }
  }
  return order;
}

}  // namespace

Strings names_read(const proto::NodeProto& node) {
  Strings names(node.input().begin(), node.input().end());
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) add_free_names(attribute.g(), names);
  }
  std::erase(names, "");
  return names;
}

void sort_nodes(proto::GraphProto& graph, int depth) {
  require(depth <= kDeepestNesting, "graphs nest more than {} deep", kDeepestNesting);
  const auto producers = producers_in(graph);
  const auto add_producer = [&](const std::string& name, std::vector<int>& nodes) {
    if (const auto found = producers.find(name); found != producers.end() && found->second >= 0)
      nodes.push_back(found->second);
  };
  std::vector<std::vector<int>> sources;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) sort_nodes(*attribute.mutable_g(), depth + 1);
    }
    sources.emplace_back();
    for (const std::string& name : names_read(node)) add_producer(name, sources.back());
  }
  std::vector<int> roots;
  for (const proto::ValueInfoProto& output : graph.output()) add_producer(output.name(), roots);

  // A second walk, from the needed nodes as the file lists them, keeps the file's order where that is right.
  std::vector<int> needed = depth_first(graph, sources, roots);
  std::ranges::sort(needed);
  google::protobuf::RepeatedPtrField<proto::NodeProto> sorted;
  for (const int index : depth_first(graph, sources, needed)) sorted.Add(std::move(*graph.mutable_node(index)));
  graph.mutable_node()->Swap(&sorted);
}

}  // namespace spool::onnx::imported
