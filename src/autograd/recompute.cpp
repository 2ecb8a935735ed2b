#include <string>
#include <unordered_map>
#include <utility>

#include "spool/extend.h"
#include "src/autograd/call_log.h"
#include "src/dispatch/node.h"
#include "src/dispatch/recompute_mode.h"
#include "src/ops/autocast.h"

// The function is recorded as usual, but its nodes give up their saved tensors. When backward reaches the first of
// them, a second run makes nodes in the same order, whose saved tensors go to the first run's. The second run gets the
// first one's random numbers, skips its writes to tensors from outside, and is checked against it op by op.

namespace spool {
namespace {

constexpr std::string_view kName = "recompute_in_backward";

using Function = std::function<Tensors(const Tensors&)>;

/// What the first run leaves for the second.
struct Trace {
  struct Step {
    std::weak_ptr<Node> node;
    std::string_view name;
    std::uint64_t signature;
  };

  std::vector<Step> steps;  ///< One for each node that gave up its saved tensors.
  std::vector<RandomState> draws;
  CallLog calls;
};

/// A weight costs no memory, and backward must know who still reads it.
bool is_activation(const Port& port) { return has_storage(port.saved) && !port.saved.impl().storage->is_weight; }

/// The node that the call has made, unless an inner recomputation has claimed it.
std::shared_ptr<Node> unclaimed_node(const Call& call, std::span<const Tensor> outputs) {
  if (outputs.empty() || !outputs[0].defined()) return nullptr;
  const std::shared_ptr<Node>& node = outputs[0].impl().node;
  return node && &node->op == &call.op && !node->restorer ? node : nullptr;
}

class Run : public RecomputeMode {
 public:
  // The innermost run sees an op first, and so gets to claim its node.
  void dispatch(const Call& call, Tensors& outputs) final {
    redispatch(call, outputs);
    for (Run* run = this; run != nullptr; run = run->outer_) run->observe(call, outputs);
  }

 protected:
  bool is_from_outside(const Tensor& tensor) const { return tensor.impl().storage->epoch < start_; }

  const std::uint64_t start_ = ++Storage::current_epoch;
  RecomputeMode* const enclosing_ = active();

 private:
  virtual void observe(const Call& call, std::span<const Tensor> outputs) = 0;

  Run* const outer_ = static_cast<Run*>(enclosing_);
  Scope scope_{this};
};

class FirstRun final : Run {
 public:
  FirstRun(Trace& trace, std::shared_ptr<Restorer> restorer) : trace_(trace), restorer_(std::move(restorer)) {}

 private:
  RandomState draw(RandomState next) override {
    return trace_.draws.emplace_back(enclosing_ != nullptr ? enclosing_->draw(next) : next);
  }

  // The nodes of a write to the outside keep what they save, since the second run will not make them.
  void write(const Tensor& target, const std::function<void()>& perform) override {
    if (!is_from_outside(target)) return perform();
    const std::uint64_t epoch = target.impl().storage->epoch;
    const Override writing(is_writing_outside_, true);
    enclosing_ != nullptr ? enclosing_->write(target, perform) : perform();
    target.impl().storage->epoch = epoch;  // A recorded write may have given the tensor new memory.
  }

  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (call.op.kernel == nullptr || is_writing_outside_) return;
    const std::uint64_t signature = CallLog::signature_of(call);
    trace_.calls.add(call, signature, start_);
    const std::shared_ptr<Node> node = unclaimed_node(call, outputs);
    if (!node) return;
    for (Port& port : node->ports) {
      if (is_activation(port)) port.saved = {};
    }
    node->restorer = restorer_;
    trace_.steps.push_back({node, call.op.name, signature});
  }

  Trace& trace_;
  std::shared_ptr<Restorer> restorer_;
  bool is_writing_outside_ = false;
};

class SecondRun final : Run {
 public:
  explicit SecondRun(const Trace& trace) : trace_(trace) {}

  void check_complete() const {
    if (next_step_ < trace_.steps.size()) fail(kName, "the function ran fewer ops the second time");
    // With none at all, it has kept what it drew the first time.
    if (next_draw_ > 0 && next_draw_ < trace_.draws.size())
      fail(kName, "the function drew fewer random numbers the second time");
  }

 private:
  RandomState draw(RandomState /*next*/) override {
    if (next_draw_ == trace_.draws.size()) fail(kName, "the function drew more random numbers the second time");
    return trace_.draws[next_draw_++];
  }

  void write(const Tensor& target, const std::function<void()>& perform) override {
    if (!is_from_outside(target)) perform();
  }

  // An op that differs matters only if its result reaches a node. The function may well log, or keep a moving average.
  void observe(const Call& call, std::span<const Tensor> outputs) override {
    if (call.op.kernel == nullptr) return;
    const std::uint64_t signature = CallLog::signature_of(call);
    const std::string difference = difference_in(call, signature);
    const std::shared_ptr<Node> node = unclaimed_node(call, outputs);
    if (node && !difference.empty()) fail(kName, "{}", difference);
    if (node) return hand_over(*node, signature);
    for (const Tensor& output : outputs) {
      if (output.defined() && !difference.empty()) differences_.try_emplace(output.impl().storage, difference);
    }
  }

  /// Why the call may give another result than in the first run, or nothing.
  std::string difference_in(const Call& call, std::uint64_t signature) const {
    const std::string_view name = call.op.name;
    if (!trace_.calls.has(signature))
      return fmt::format("the second time, the function ran {} with shapes, numbers or settings that are new", name);
    for (int position = 0; position < std::ssize(call.inputs); ++position) {
      const Tensor& input = call.inputs[position];
      if (!has_storage(input)) continue;
      if (const auto found = differences_.find(input.impl().storage); found != differences_.end()) return found->second;
      if (is_from_outside(input) && !trace_.calls.has_read(signature, position, input)) {
        return fmt::format(
            "a tensor of shape {} that the function gave to {} has since been changed in place, or is another one the "
            "second time; clone it, and capture it by value",
            input.shape(), name);
      }
    }
    return {};
  }

  void hand_over(const Node& from, std::uint64_t signature) {
    if (next_step_ == trace_.steps.size()) fail(kName, "the function ran more ops the second time");
    const Trace::Step& step = trace_.steps[next_step_++];
    if (signature != step.signature) {
      fail(kName, "the function ran {} the second time, where it first ran {} or had other shapes or numbers",
           from.op.name, step.name);
    }
    const std::shared_ptr<Node> to = step.node.lock();
    for (std::size_t index = 0; to && index < to->ports.size(); ++index) {
      if (!is_activation(from.ports[index])) continue;
      to->ports[index].saved = from.ports[index].saved;
      to->ports[index].saved_version = from.ports[index].saved_version;
    }
  }

  const Trace& trace_;
  std::size_t next_step_ = 0;
  std::size_t next_draw_ = 0;
  std::unordered_map<std::shared_ptr<Storage>, std::string> differences_;
};

class Recomputation final : public Restorer, public std::enable_shared_from_this<Recomputation> {
 public:
  Recomputation(Function function, Tensors inputs) : function_(std::move(function)), inputs_(std::move(inputs)) {}

  Tensors run() {
    FirstRun first(trace_, shared_from_this());
    Tensors outputs = function_(inputs_);
    ++Storage::current_epoch;  // A later tensor may get the address of one of its temporaries.
    has_returned_ = true;
    return outputs;
  }

  void restore() override {
    if (is_restored_) return;
    if (!has_returned_) fail(kName, "the function's ops cannot be differentiated until it has returned");
    const Override recomputing(dispatch_context().is_recomputing, true);
    const GradMode recording(true);
    const LocalRandom random(random_state_);  // So that the process's generator does not move.
    const Autocast precision(dtype_);
    const OriginScope origin(origin_);
    SecondRun second(trace_);
    function_(inputs_);
    second.check_complete();
    is_restored_ = true;
  }

  const std::unordered_set<std::shared_ptr<Storage>>& reads() const override { return trace_.calls.outside_storages(); }

 private:
  Function function_;
  Tensors inputs_;
  RandomState random_state_ = get_rng_state();
  DType dtype_ = autocast_dtype();
  Origin origin_ = dispatch_context().origin;
  Trace trace_;
  bool has_returned_ = false;
  bool is_restored_ = false;
};

}  // namespace

Tensors recompute_in_backward(const Function& function, const Tensors& inputs) {
  return is_grad_enabled() ? std::make_shared<Recomputation>(function, inputs)->run() : function(inputs);
}

}  // namespace spool
