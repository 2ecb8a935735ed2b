#include <mutex>
#include <set>

#include "spool/extend.h"
#include "spool/ops/creation.h"
#include "src/dispatch/mode.h"
#include "src/dispatch/node.h"
#include "src/ops/checks.h"

namespace spool {
namespace {

/// Plans and profiles keep views of names.
std::string_view lasting(const std::string& name) {
  constexpr std::size_t kLongest = 200;
  if (name.empty() || name.size() > kLongest) fail("CustomOp", "the name must have 1 to {} characters", kLongest);
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>();
  const std::scoped_lock lock(mutex);
  return *names.insert(name).first;
}

/// Other ops, or whoever gave the seed, may hold the same gradient, and the user's rule may write to it.
Tensor own_copy(const Tensor& grad) { return is_exclusive(grad) ? grad : grad.clone(); }

/// It grows if an input with history is written. Writing to a parameter only sets its value.
std::uint64_t version_sum(const Tensors& inputs) {
  std::uint64_t count = 0;
  for (const Tensor& input : inputs) {
    if (input.defined() && input.requires_grad() && !input.impl().storage->is_weight)
      count += input.impl().storage->version;
  }
  return count;
}

}  // namespace

struct CustomOp::Definition : Op {
  static Tensors gradient_rule(const Saved& saved) {
    Context context;
    for (int input = 0; input < saved.input_count(); ++input) context.inputs.push_back(saved.input(input));
    for (int output = 0; output < saved.output_count(); ++output) {
      context.outputs.push_back(saved.output(output));
      const Tensor& grad = saved.grad(output);
      context.grads.push_back(grad.defined() ? own_copy(grad) : zeros_like(context.outputs.back()));
    }
    const std::string_view name = saved.op().name;
    Tensors grads = static_cast<const Definition&>(saved.op()).user_gradient(context);
    if (grads.size() != context.inputs.size())
      fail(name, "{} inputs need as many gradients, but got {}", context.inputs.size(), grads.size());
    for (int input = 0; input < saved.input_count(); ++input) {
      require_shape(name, "a gradient", grads[input], saved.input_shape(input));
      common_device(name, std::array{grads[input], context.inputs[input]});
    }
    return grads;
  }

  Forward forward;
  Gradient user_gradient;
};

CustomOp::CustomOp(const std::string& name, Forward forward, Gradient gradient) {
  // The kernel is never called: it marks the op as one that computes, whose saved tensors backward frees.
  const Op op{.name = lasting(name),
              .kernel = [](const Launch&) {},
              .saves = {~0U, ~0U},
              .gradient = Definition::gradient_rule};
  definition_ = std::make_shared<Definition>(Definition{op, std::move(forward), std::move(gradient)});
}

Tensors CustomOp::operator()(const Tensors& inputs) const {
  const OriginScope origin(definition_->name);
  const std::uint64_t writes = version_sum(inputs);
  Tensors outputs = [&] {
    const NoGrad unrecorded;
    return definition_->forward(inputs);
  }();
  if (!needs_history(inputs)) return outputs;
  if (version_sum(inputs) != writes) {
    fail(definition_->name, "the forward function changed an input in place, whose history no longer fits; clone() it");
  }
  for (Tensor& output : outputs) output = alias(output);
  const Attributes none;
  const Call call{*definition_, inputs, none, common_device(definition_->name, inputs), /*has_run=*/true};
  attach_history(call, outputs);
  for (const Tensor& output : outputs) {
    if (!output.impl().node) continue;
    output.impl().node->payload = definition_;
    output.impl().node->may_read_anything = true;
  }
  dispatch_from(Level{}, call, outputs);
  return outputs;
}

}  // namespace spool
