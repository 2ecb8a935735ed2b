#include <algorithm>
#include <utility>

#include "onnx/export/tracer.h"

// ONNX has no writes in place. So a write through a view is only noted, until another tensor on that memory is read.
// Then the values are scattered into a new value for the owner, and the reader's view is taken from that again.

namespace spool::onnx {

void Tracer::bring_up_to_date(const Tensor& tensor, Known& known) {
  if (known.make) {
    const std::size_t first_node = graph_.nodes.size();
    known.name = std::exchange(known.make, nullptr)();
    if (known.view)
      *known.view = {known.view->parent, true, known.view->from, known.name, first_node, graph_.nodes.size()};
    describe(known.name, tensor);
  }
  const std::uint64_t version = tensor.impl().storage->version;
  if (known.version == version) return;
  if (known.memory->version != version)
    refuse("{} reads a tensor that was changed by something other than an op", origin_);
  known.name = replay(known.view.get(), contents(*known.memory));
  known.version = version;
}

std::string Tracer::contents(Memory& memory) {
  for (const auto& [view, values] : std::exchange(memory.writes, {})) {
    if (view == nullptr) {
      memory.name = values;
      continue;
    }
    // The same view of the owner's positions says where the values go.
    const std::string shape = node("Shape", {memory.name});
    const auto shaped = [&](const std::string& x) { return node("Reshape", {x, shape}, {{"allowzero", 1}}); };
    const auto flat = [&](const std::string& x) { return node("Reshape", {x, integers({-1})}); };
    const std::string positions =
        shaped(node("Range", {scalar(0, DType::i64), node("Size", {memory.name}), scalar(1, DType::i64)}));
    memory.name =
        shaped(node("ScatterElements", {flat(memory.name), flat(replay(view.get(), positions)), flat(values)}));
  }
  return memory.name;
}

std::string Tracer::replay(const ViewStep* view, const std::string& owner) {
  if (view == nullptr) return owner;
  if (!view->is_plain_view) {
    refuse("{} reads a tensor that was changed in place through the result of an op that is a view only at some sizes",
           origin_);
  }
  std::unordered_map<std::string, std::string> renamed{{view->from, replay(view->parent.get(), owner)}};
  for (std::size_t index = view->first_node; index < view->end_node; ++index) {
    Node original = graph_.nodes[index];
    for (std::string& input : original.inputs) {
      if (const auto found = renamed.find(input); found != renamed.end()) input = found->second;
    }
    const Names outputs = node(original.type, original.inputs, original.attributes, original.outputs.size());
    for (std::size_t output = 0; output < outputs.size(); ++output) renamed[original.outputs[output]] = outputs[output];
  }
  return renamed.at(view->to);
}

}  // namespace spool::onnx
