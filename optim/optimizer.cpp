#include "spool/optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "optim/update_rule.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/ops/pointwise.h"
#include "src/ops/reduction.h"

namespace spool::optim {

Optimizer::Optimizer(const Tensors& params, Schedule schedule, std::unique_ptr<UpdateRule> rule)
    : schedule_(std::move(schedule)), rule_(std::move(rule)) {
  if (params.empty()) fail(rule_->name, "got no parameters");
  require_non_negative(rule_->name, "the learning rate", learning_rate());
  for (const Tensor& param : params) {
    if (!param.impl().is_parameter) {
      fail(rule_->name, "a tensor of shape {} is not a parameter; make it with parameter()", param.shape());
    }
    if (positions_.try_emplace(&param.impl(), entries_.size()).second) entries_.push_back({param});
  }
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::apply(const Tensor& param, const Tensor& grad) {
  const auto position = positions_.find(&param.impl());
  if (position == positions_.end() || !param.requires_grad()) return;
  Entry& entry = entries_[position->second];
  if (entry.applied) {
    fail(rule_->name, "a parameter of shape {} got two gradients in one step; call step() between them", param.shape());
  }
  if (grad.shape() != param.shape() || grad.device() != param.device()) {
    fail(rule_->name, "a gradient {} on {} does not fit its parameter, {} on {}", grad.shape(), grad.device(),
         param.shape(), param.device());
  }
  if (rule_->preparation.clip_norm) {
    entry.held_grad = grad;
  } else {
    update(entry, grad, rule_->preparation.rescale_grad);
  }
  entry.applied = true;
}

void Optimizer::step() {
  if (std::ranges::none_of(entries_, &Entry::applied)) {
    fail(rule_->name,
         "the step got no gradient for any of its parameters; write step(backward(loss)), or apply each pair");
  }
  if (rule_->preparation.clip_norm) {
    const NoGrad unrecorded;
    const Tensor scale = clipping_scale();
    for (Entry& entry : entries_) {
      if (entry.applied) update(entry, entry.held_grad, scale.to(entry.param.device()));
    }
  }
  cancel_step();
  ++steps_;
}

void Optimizer::step(Backward pairs) {
  for (const auto& [param, grad] : pairs) apply(param, grad);
  step();
}

void Optimizer::cancel_step() {
  for (Entry& entry : entries_) {
    entry.applied = false;
    entry.held_grad = {};
  }
}

void Optimizer::update(Entry& entry, const Tensor& grad, const Operand& scale) {
  const Tensor& param = entry.param;
  const double rate = learning_rate();
  require_non_negative(rule_->name, "the learning rate", rate);
  // The state of a 16-bit parameter is f32. It follows a parameter that has been moved or converted.
  const DType dtype = arithmetic_type(param.dtype());
  while (std::ssize(entry.state) < rule_->state_count) entry.state.push_back(zeros_like(param));
  for (Tensor& state : entry.state) state = state.to(param.device()).to(dtype);

  Tensors inputs{param};
  inputs.insert(inputs.end(), entry.state.begin(), entry.state.end());
  inputs.insert(inputs.end(), {grad, scale.tensor()});
  for (const double value : rule_->coefficients(rate, entry.updates + 1)) inputs.push_back(Operand(value).tensor());
  update_in_place(rule_->program, inputs);
  ++entry.updates;
}

// It stays on the device, so that clipping does not make the host wait.
Tensor Optimizer::clipping_scale() const {
  Tensors squares;
  for (const Entry& entry : entries_) {
    if (entry.applied) squares.push_back(sum_of_squares(entry.held_grad).to(entries_[0].param.device()));
  }
  const auto scale = [](auto total, auto rescale, auto magnitude, auto limit) {
    return rescale * minimum(limit / (sqrt(total) * magnitude + 1e-6), 1);
  };
  const double rescale = rule_->preparation.rescale_grad;
  return fuse(scale, sum(stack(squares)), rescale, std::abs(rescale), rule_->preparation.clip_norm.value_or(0));
}

}  // namespace spool::optim
