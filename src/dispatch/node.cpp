#include "src/dispatch/node.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace spool {
namespace {

std::atomic<std::uint64_t> next_sequence = 0;

bool has_bit(std::uint32_t mask, int position) { return ((mask >> std::min(position, 31)) & 1U) != 0; }

void describe(Port& port, const Tensor& tensor, bool save) {
  const TensorImpl& impl = tensor.impl();
  port.shape = impl.shape;
  port.dtype = impl.dtype;
  port.device = impl.device;
  if (!save) return;
  port.saved = impl.literal ? tensor : alias(tensor);
  port.saved_version = impl.literal ? 0 : impl.storage->version;
}

Tensor with_history(const Tensor& value, const std::shared_ptr<Node>& node, int output_index) {
  Tensor tensor = alias(value);
  tensor.impl().node = node;
  tensor.impl().output_index = output_index;
  return tensor;
}

bool carries_gradient(const Op& op, int index, const Tensor& output) {
  return output.defined() && index < op.differentiable_outputs && is_floating(output.dtype());
}

}  // namespace

bool is_grad_enabled() { return dispatch_context().is_grad_enabled; }
GradMode::GradMode(bool enabled) : previous_(std::exchange(dispatch_context().is_grad_enabled, enabled)) {}
GradMode::~GradMode() { dispatch_context().is_grad_enabled = previous_; }

Node::Node(const Op& op, const Attributes& attributes)
    : op(op),
      attributes(attributes),
      origin(Origin::of(op.name)),
      sequence(next_sequence.fetch_add(1, std::memory_order_relaxed)) {}

// Plain destruction would recurse once for each op of a long chain, so the outermost destructor works off a list.
Node::~Node() {
  thread_local std::vector<std::shared_ptr<Node>>* pending = nullptr;
  std::vector<std::shared_ptr<Node>> own_list;
  const bool outermost = pending == nullptr;
  if (outermost) pending = &own_list;
  for (Port& port : ports) {
    if (port.producer) pending->push_back(std::move(port.producer));
  }
  if (!outermost) return;
  while (!own_list.empty()) {
    const std::shared_ptr<Node> next = std::move(own_list.back());
    own_list.pop_back();
  }
  pending = nullptr;
}

bool needs_history(std::span<const Tensor> inputs) {
  return dispatch_context().is_grad_enabled &&
         std::ranges::any_of(inputs, [](const Tensor& input) { return input.defined() && input.requires_grad(); });
}

void attach_history(const Call& call, std::span<const Tensor> outputs) {
  for (const Tensor& input : call.inputs) {
    if (input.defined() && input.impl().has_stale_history()) refresh_history(input);
  }
  const Saves& saves = call.op.saves;
  const auto node = make_recycled<Node>(call.op, call.attributes);
  node->input_count = static_cast<int>(call.inputs.size());
  node->ports.resize(call.inputs.size() + outputs.size());
  for (int index = 0; index < node->input_count; ++index) {
    const Tensor& input = call.inputs[index];
    if (!input.defined()) continue;

    const bool as_factor = saves.other_factor && index < 2 && call.inputs[1 - index].requires_grad();
    Port& port = node->inputs()[index];
    describe(port, input, as_factor || has_bit(saves.inputs, index));
    port.producer = input.impl().node;
    port.output_index = input.impl().output_index;
    if (!port.producer && input.requires_grad()) port.parameter = input;
  }
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const Tensor& output = outputs[index];
    if (output.defined()) describe(node->outputs()[index], output, has_bit(saves.outputs, index));
    if (!carries_gradient(call.op, index, output)) continue;
    output.impl().node = node;
    output.impl().output_index = index;
  }
}

void for_each_input_in_history(std::span<const Tensor> tensors, const std::function<void(const Port&)>& visit) {
  std::unordered_set<const Node*> seen;
  std::vector<Node*> ahead;
  const auto reach = [&](const std::shared_ptr<Node>& node) {
    if (node && !node->ports.empty() && seen.insert(node.get()).second) ahead.push_back(node.get());
  };
  for (const Tensor& tensor : tensors) {
    if (tensor.impl().has_stale_history()) refresh_history(tensor);
    reach(tensor.impl().node);
  }
  while (!ahead.empty()) {
    Node& node = *ahead.back();
    ahead.pop_back();
    for (const Port& port : node.inputs()) {
      visit(port);
      reach(port.producer);
    }
  }
}

Tensor Saved::input(int index) const {
  const Port& port = node_->inputs()[index];
  if (!dispatch_context().is_grad_enabled || !port.saved.defined()) return port.saved;
  return port.parameter.defined() ? port.parameter : with_history(port.saved, port.producer, port.output_index);
}

Tensor Saved::output(int index) const {
  const Tensor& saved = node_->outputs()[index].saved;
  return dispatch_context().is_grad_enabled && carries_gradient(op(), index, saved) ? with_history(saved, node_, index)
                                                                                    : saved;
}

}  // namespace spool
