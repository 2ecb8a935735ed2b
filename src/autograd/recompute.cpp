#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "spool/extend.h"
#include "spool/ops/random.h"
#include "src/core/node.h"
#include "src/core/observer.h"
#include "src/ops/autocast.h"

// The function is recorded as usual, but its nodes give up their saved tensors. When backward reaches the first of
// them, a second run makes nodes in the same order, whose saved tensors go to the first run's.

namespace spool {
namespace {

constexpr std::string_view kName = "recompute_in_backward";

using Function = std::function<Tensors(const Tensors&)>;

/// Calls `visit` with each new node that no inner recomputation has claimed, and notes the versions of what is
/// only read.
template <class Visit>
class NodeWatcher final : Observer {
 public:
  explicit NodeWatcher(Visit visit) : visit_(visit) {}

  std::unordered_map<std::shared_ptr<Storage>, std::uint64_t> versions;

 private:
  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (outputs.empty() || call.op.kernel == nullptr) return;
    for (const Tensor& output : outputs) {
      if (output.defined()) written_.insert(output.impl().storage.get());
    }
    for (const Tensor& input : call.inputs) {
      if (!input.defined() || is_literal(input) || written_.contains(input.impl().storage.get())) continue;
      versions.try_emplace(input.impl().storage, input.impl().storage->version);
    }
    const std::shared_ptr<Node>& node = outputs[0].impl().node;
    if (node && &node->op == &call.op && !node->restorer) visit_(node);
  }

  Visit visit_;
  std::unordered_set<const Storage*> written_;
};

/// A weight costs no memory, and backward must know who still reads it.
bool is_activation(const Port& port) {
  return port.saved.defined() && !is_literal(port.saved) && !port.saved.impl().storage->is_weight;
}

class Recomputation final : public Restorer, public std::enable_shared_from_this<Recomputation> {
 public:
  Recomputation(Function function, Tensors inputs) : function_(std::move(function)), inputs_(std::move(inputs)) {}

  Tensors run() {
    NodeWatcher watcher([&](const std::shared_ptr<Node>& node) {
      for (Port& port : node->ports) {
        if (is_activation(port)) port.saved = {};
      }
      node->restorer = shared_from_this();
      nodes_.emplace_back(node);
    });

    Tensors outputs = function_(inputs_);
    versions_ = std::move(watcher.versions);
    return outputs;
  }

  void restore() override {
    if (is_restored_) return;
    for (const auto& [storage, version] : versions_) {
      if (storage->version != version) fail(kName, "a tensor that the function read has since been changed in place");
    }
    const ThreadScope<Restorer> recomputing(this);
    const GradMode recording(true);
    const LocalRandom random(random_state_);
    const Autocast precision(dtype_);
    const OriginScope origin(origin_);
    std::size_t position = 0;
    const NodeWatcher watcher([&](const std::shared_ptr<Node>& node) {
      if (position == nodes_.size()) fail(kName, "the function ran more ops the second time");
      if (const std::shared_ptr<Node> original = nodes_[position++].lock()) hand_over(*node, *original);
    });
    function_(inputs_);
    if (position < nodes_.size()) fail(kName, "the function ran fewer ops the second time");
    is_restored_ = true;
  }

 private:
  static void hand_over(const Node& from, Node& to) {
    if (to.ports.empty()) return;
    if (from.op.name != to.op.name || !std::ranges::equal(from.ports, to.ports, {}, &Port::shape, &Port::shape)) {
      fail(kName, "the function ran {} the second time, where it first ran {} or had other shapes", from.op.name,
           to.op.name);
    }
    for (std::size_t index = 0; index < to.ports.size(); ++index) {
      if (!is_activation(from.ports[index])) continue;
      to.ports[index].saved = from.ports[index].saved;
      to.ports[index].saved_version = from.ports[index].saved_version;
    }
  }

  Function function_;
  Tensors inputs_;
  RandomState random_state_ = get_rng_state();
  DType dtype_ = autocast_dtype();
  Origin origin_ = Origin::current();
  std::vector<std::weak_ptr<Node>> nodes_;
  std::unordered_map<std::shared_ptr<Storage>, std::uint64_t> versions_;
  bool is_restored_ = false;
};

}  // namespace

Tensors recompute_in_backward(const Function& function, const Tensors& inputs) {
  return is_grad_enabled() ? std::make_shared<Recomputation>(function, inputs)->run() : function(inputs);
}

}  // namespace spool
