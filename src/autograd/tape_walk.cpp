#include "src/autograd/tape_walk.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_set>
#include <utility>

#include "spool/autocast.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "src/ops/layout/copy.h"
#include "src/ops/reduction/reduction.h"

namespace spool {
namespace {

/// Nodes older than this cannot depend on any wanted tensor.
std::uint64_t oldest_relevant(std::optional<std::span<const Tensor>> wanted) {
  if (!wanted) return 0;
  std::uint64_t oldest = UINT64_MAX;
  for (const Tensor& tensor : *wanted) oldest = std::min(oldest, tensor.impl().node ? tensor.impl().node->sequence : 0);
  return oldest;
}

/// The gradients of a fused op, by way of its elementary ops, so that they have a history.
Tensors differentiate_decomposition(const Saved& saved) {
  Tensors inputs;
  Tensors wanted;
  for (int input = 0; input < saved.input_count(); ++input) {
    inputs.push_back(saved.input(input));
    // A fresh view separates this use of the tensor from any other, such as one input being computed from another.
    if (saved.wants(input)) wanted.push_back(inputs.back() = inputs.back().expand(inputs.back().shape()));
  }
  const Tensors results = saved.op().decomposition({saved.op(), inputs, saved.attributes(), saved.input_device()});
  Tensors outputs;
  Tensors seeds;
  for (int output = 0; output < std::ssize(results); ++output) {
    if (!saved.grad(output).defined()) continue;
    outputs.push_back(results[output]);
    seeds.push_back(saved.grad(output).to(results[output].dtype()));
  }
  const Tensors found = TapeWalk({"gradients", true, true}, outputs, seeds, wanted).finish(wanted);
  Tensors grads(inputs.size());
  for (int input = 0, next = 0; input < saved.input_count(); ++input) {
    if (saved.wants(input)) grads[input] = found[next++];
  }
  return grads;
}

}  // namespace

TapeWalk::TapeWalk(const Options& options, std::span<const Tensor> outputs, std::span<const Tensor> seeds,
                   std::optional<std::span<const Tensor>> wanted)
    : options_(options) {
  constexpr std::size_t kFewNodes = 32;
  tasks_.reserve(kFewNodes);
  slots_.reserve(2 * kFewNodes);
  routes_.reserve(2 * kFewNodes);
  for (const Tensor& output : outputs) {
    if (output.impl().has_stale_history()) refresh_history(output);
  }
  discover(outputs, oldest_relevant(wanted));
  if (wanted) {
    for (const Tensor& tensor : *wanted) {
      if (const int slot = slot_of(tensor); slot >= 0) slots_[slot].wanted = true;
    }
  } else {
    for (Slot& slot : slots_) slot.wanted = slot.parameter.defined() && slot.parameter.requires_grad();
  }
  prune();
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    const Tensor& parameter = slots_[slot].parameter;
    if (parameter.defined() && slots_[slot].wanted)
      slots_[slot].next_in_storage = std::exchange(slots_by_storage_[parameter.impl().storage.get()], slot);
  }
  std::unordered_set<const Restorer*> restorers;
  for (Task& task : tasks_) {
    if (!task.needed) continue;
    task.restores = task.node->restorer && restorers.insert(task.node->restorer.get()).second;
    check_unchanged(*task.node);
    count_blockers(task, +1);
  }
  const GradMode mode(options_.create_graph);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const int slot = slot_of(outputs[index]);
    if (slot < 0 || !slots_[slot].needed) continue;
    accumulate(slot, seeds[index]);
    if (slots_[slot].parameter.defined() && slots_[slot].blockers == 0) ready_.push_back(slot);
  }
}

// Visits nodes from the latest to the earliest. All edges into a node then come up together, so it takes no table of
// visited nodes, and nothing is written to a graph that another walk may share.
void TapeWalk::discover(std::span<const Tensor> outputs, std::uint64_t oldest) {
  struct Edge {
    std::uint64_t sequence;
    const std::shared_ptr<Node>* node;
    int output_index;
    int route;
    bool operator<(const Edge& other) const { return sequence < other.sequence; }
  };
  std::priority_queue<Edge, SmallVector<Edge>> edges;
  for (const Tensor& output : outputs) {
    const TensorImpl& impl = output.impl();
    if (impl.node) edges.push({impl.node->sequence, &impl.node, impl.output_index, -1});
    if (!impl.node && impl.requires_grad()) parameter_slot(output);
  }
  while (!edges.empty() && edges.top().sequence >= oldest) {
    const Edge edge = edges.top();
    edges.pop();
    Node& node = **edge.node;
    if (tasks_.empty() || tasks_.back().node.get() != &node) {
      if (node.ports.empty()) {
        fail(options_.name,
             "the history at {} was freed by an earlier backward. To run backward through it again, set retain_graph; "
             "to carry a state into the next step, detach it",
             node.op.name);
      }
      tasks_.push_back({*edge.node, static_cast<int>(slots_.size()), static_cast<int>(routes_.size())});
      slots_.resize(slots_.size() + node.outputs().size());
      for (const Port& port : node.inputs()) {
        const int route = static_cast<int>(routes_.size());
        if (port.producer) edges.push({port.producer->sequence, &port.producer, port.output_index, route});
        routes_.push_back(port.parameter.defined() ? parameter_slot(port.parameter) : -1);
      }
    }
    if (edge.route >= 0) routes_[edge.route] = tasks_.back().first_slot + edge.output_index;
  }
}

// Cuts the routes that lead to nothing wanted.
void TapeWalk::prune() {
  for (Slot& slot : slots_) slot.needed = slot.wanted;
  for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
    for (int& route : routes_of(*task)) {
      if (route >= 0 && !slots_[route].needed) route = -1;
      task->needed |= route >= 0;
    }
    for (Slot& slot : std::span(slots_).subspan(task->first_slot, task->node->outputs().size())) {
      slot.needed |= task->needed;
    }
  }
}

int TapeWalk::parameter_slot(const Tensor& parameter) {
  int& slot = parameter_slots_[&parameter.impl()];
  if (slot < 0) {
    slot = static_cast<int>(slots_.size());
    slots_.push_back({.parameter = parameter});
  }
  return slot;
}

int TapeWalk::slot_of(const Tensor& tensor) const {
  const TensorImpl& impl = tensor.impl();
  if (!impl.node) return parameter_slots_.find(&impl);
  const auto task = std::ranges::lower_bound(tasks_, impl.node->sequence, std::greater(),
                                             [](const Task& each) { return each.node->sequence; });
  return task != tasks_.end() && task->node == impl.node ? task->first_slot + impl.output_index : -1;
}

std::span<int> TapeWalk::routes_of(const Task& task) {
  return std::span(routes_).subspan(task.first_route, task.node->input_count);
}

void TapeWalk::check_unchanged(const Node& node) const {
  if (node.ports.empty())
    fail(options_.name, "another backward freed the history at {}; set retain_graph", node.op.name);
  for (const Port& port : node.ports) {
    if (port.saved.defined() && !is_literal(port.saved) && port.saved.impl().storage->version != port.saved_version) {
      fail(options_.name, "a tensor of shape {} that {} saved for its gradient has since been changed in place",
           port.shape, node.op.name);
    }
  }
}

void TapeWalk::count_blockers(const Task& task, int change) {
  const auto count = [&](int slot) {
    slots_[slot].blockers += change;
    if (slots_[slot].blockers == 0) ready_.push_back(slot);
  };
  for (const int route : routes_of(task)) {
    if (route >= 0 && slots_[route].parameter.defined()) count(route);
  }
  const auto count_read = [&](const std::shared_ptr<Storage>& storage) {
    for (int slot = slots_by_storage_.find(storage.get()); slot >= 0; slot = slots_[slot].next_in_storage) count(slot);
  };
  for (const Port& port : task.node->inputs()) {
    if (port.saved.defined()) count_read(port.saved.impl().storage);
  }
  if (task.restores) std::ranges::for_each(task.node->restorer->reads(), count_read);
  if (task.node->may_read_anything) blockers_of_all_ += change;
}

ParamGrad TapeWalk::next_parameter() {
  const GradMode mode(options_.create_graph);
  while ((ready_.empty() || blockers_of_all_ > 0) && next_task_ < tasks_.size()) run(tasks_[next_task_++]);
  if (ready_.empty()) return {};
  Slot& slot = slots_[ready_.back()];
  ready_.pop_back();
  return {slot.parameter, take_result(std::move(slot.grad), slot.parameter)};
}

Tensors TapeWalk::finish(std::span<const Tensor> wanted) {
  const GradMode mode(options_.create_graph);
  std::vector<int> slots;
  for (const Tensor& tensor : wanted) slots.push_back(slot_of(tensor));
  while (next_task_ < tasks_.size()) run(tasks_[next_task_++]);
  Tensors grads;
  for (const int slot : slots) grads.push_back(slot < 0 ? Tensor() : slots_[slot].grad);
  slots_.clear();
  for (std::size_t index = 0; index < grads.size(); ++index) {
    grads[index] = take_result(std::move(grads[index]), wanted[index]);
  }
  return grads;
}

void TapeWalk::run(Task& task) {
  if (task.needed) {
    Node& node = *task.node;
    if (task.restores && node.restorer) node.restorer->restore();
    check_unchanged(node);
    SmallVector<Tensor> grads;
    for (Slot& slot : std::span(slots_).subspan(task.first_slot, node.outputs().size())) {
      grads.push_back(slot.wanted ? slot.grad : std::move(slot.grad));
    }
    if (std::ranges::any_of(grads, &Tensor::defined)) propagate(task, grads);
    count_blockers(task, -1);
    // A view holds nothing, and one of a parameter may well serve many steps.
    if (!options_.retain_graph && node.op.kernel != nullptr) {
      node.ports = decltype(node.ports)();
      node.restorer = nullptr;
    }
  }
  task.node.reset();
}

void TapeWalk::propagate(const Task& task, std::span<const Tensor> grads) {
  Node& node = *task.node;
  const std::span<const int> routes = routes_of(task);
  const OriginScope origin({node.origin.name, node.origin.device, true});
  const Autocast as_recorded(DType::f32);
  if (node.op.views_a_part && !options_.create_graph) return accumulate_part(node, routes[0], grads[0]);
  const Saved saved(task.node, grads, routes);
  if (node.op.add_gradient != nullptr && !options_.create_graph) {
    if (Tensor& total = slots_[routes[0]].grad; total.defined() && total.dtype() == arithmetic_type(total.dtype())) {
      if (!is_exclusive(total)) total = total.clone();
      return node.op.add_gradient(saved, total);
    }
  }
  const bool decomposes = options_.create_graph && node.op.decomposition != nullptr;
  Tensors results = decomposes ? differentiate_decomposition(saved) : node.op.gradient(saved);
  for (int input = 0; input < std::ssize(results); ++input) {
    if (routes[input] < 0 || !results[input].defined()) continue;
    const Port& port = node.inputs()[input];
    accumulate(routes[input], sum_to(std::exchange(results[input], {}), port.shape).to(port.dtype));
  }
}

void TapeWalk::accumulate(int slot, Tensor grad) {
  Tensor& total = slots_[slot].grad;
  if (!total.defined()) {
    total = std::move(grad);
  } else if (!options_.create_graph && is_exclusive(total)) {
    total += grad;
  } else if (!options_.create_graph && is_exclusive(grad)) {
    total = grad += total;
  } else {
    total = total + grad;
  }
}

void TapeWalk::accumulate_part(const Node& node, int slot, const Tensor& grad) {
  const Port& whole = node.ports[0];
  Tensor& total = slots_[slot].grad;
  if (!total.defined()) total = zeros(whole.shape, {.dtype = whole.dtype, .device = whole.device});
  if (!is_exclusive(total)) total = total.clone();
  apply(node.op, {total}, node.attributes) += grad;
}

// A result is its receiver's alone, and lies in memory like the tensor that it belongs to.
Tensor TapeWalk::take_result(Tensor grad, const Tensor& target) const {
  if (!grad.defined()) return zeros_like(target);
  if (!options_.create_graph && grad.requires_grad()) grad = detach(grad);
  const Axes order = memory_order(target);
  const bool fits = same_addresses(grad.shape(), grad.strides(), dense_strides(grad.shape(), order));
  return fits && is_exclusive(grad) ? grad : copy_in_order(grad, order);
}

}  // namespace spool
