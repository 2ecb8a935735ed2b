#include "spool/optim/optimizer.h"

#include <algorithm>
#include <limits>
#include <map>

#include "optim/update_rule.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/ops/pointwise.h"
#include "src/ops/reduction.h"

namespace spool::optim {

Optimizer::Optimizer(const Tensors& params, Schedule schedule, std::unique_ptr<UpdateRule> rule)
    : schedule_(std::move(schedule)), rule_(std::move(rule)) {
  if (params.empty()) fail(rule_->name, "got no parameters");
  checked_rate();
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
  Entry* entry = accept(param, grad);
  if (entry == nullptr) return;
  if (rule_->preparation.clip_norm) {
    entry->held_grad = grad;
  } else {
    update(*entry, grad, Operand(rule_->preparation.rescale_grad).tensor(), host_coefficients(*entry), false);
  }
  entry->applied = true;
}

void Optimizer::step() {
  require_gradients();
  if (rule_->preparation.clip_norm) {
    const NoGrad unrecorded;
    const Tensor scale = clipping_scale(held_norm(), rule_->preparation.rescale_grad);
    for (Entry& entry : entries_) {
      if (entry.applied) update(entry, entry.held_grad, scale, host_coefficients(entry), false);
    }
  }
  cancel_step();
  ++steps_;
}

Tensor Optimizer::step_unscaled(Backward pairs, const Tensor& loss_scale) {
  for (const auto& [param, grad] : pairs) {
    if (Entry* entry = accept(param, grad)) {
      entry->held_grad = grad;
      entry->applied = true;
    }
  }
  require_gradients();
  const NoGrad unrecorded;
  const Tensor norm = held_norm();
  Tensor finite = norm < std::numeric_limits<double>::infinity();
  const Tensor scale = clipping_scale(norm, rule_->preparation.rescale_grad / loss_scale.to(norm.device()));
  if (!skipped_steps_.defined()) skipped_steps_ = zeros({}, {.dtype = DType::f64});
  skipped_steps_ = skipped_steps_.to(norm.device());
  std::map<int64_t, Tensors> by_update;
  for (Entry& entry : entries_) {
    if (!entry.applied) continue;
    Tensors& coefficients = by_update[entry.updates];
    if (coefficients.empty()) {
      const Tensor count = maximum(entry.updates + 1 - skipped_steps_, 1);
      for (const Program* program : rule_->coefficient_programs) {
        coefficients.push_back(run_program(*program, {Operand(checked_rate()).tensor(), count}));
      }
      coefficients.push_back(finite);
    }
    update(entry, entry.held_grad, scale, coefficients, true);
  }
  skipped_steps_ += finite == false;
  cancel_step();
  ++steps_;
  return finite;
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

Optimizer::Entry* Optimizer::accept(const Tensor& param, const Tensor& grad) {
  const auto position = positions_.find(&param.impl());
  if (position == positions_.end() || !param.requires_grad()) return nullptr;
  Entry& entry = entries_[position->second];
  if (entry.applied) {
    fail(rule_->name, "a parameter of shape {} got two gradients in one step; call step() between them", param.shape());
  }
  if (grad.shape() != param.shape() || grad.device() != param.device()) {
    fail(rule_->name, "a gradient {} on {} does not fit its parameter, {} on {}", grad.shape(), grad.device(),
         param.shape(), param.device());
  }
  return &entry;
}

void Optimizer::require_gradients() const {
  if (std::ranges::none_of(entries_, &Entry::applied)) {
    fail(rule_->name,
         "the step got no gradient for any of its parameters; write step(backward(loss)), or apply each pair");
  }
}

double Optimizer::checked_rate() const {
  const double rate = learning_rate();
  require_non_negative(rule_->name, "the learning rate", rate);
  return rate;
}

Tensors Optimizer::host_coefficients(const Entry& entry) const {
  Tensors literals;
  for (const double value : rule_->coefficients(checked_rate(), static_cast<double>(entry.updates + 1))) {
    literals.push_back(Operand(value).tensor());
  }
  return literals;
}

void Optimizer::update(Entry& entry, const Tensor& grad, const Tensor& scale, const Tensors& coefficients,
                       bool guarded) {
  const OriginScope origin(rule_->name);
  const Tensor& param = entry.param;
  // The state of a 16-bit parameter is f32. It follows a parameter that has been moved or converted.
  const DType dtype = arithmetic_type(param.dtype());
  while (std::ssize(entry.state) < rule_->state_count) entry.state.push_back(zeros_like(param));
  for (Tensor& state : entry.state) state = state.to(param.device()).to(dtype);

  Tensors inputs;
  inputs.reserve(Program::kMaxOperands);
  inputs.push_back(param);
  inputs.insert(inputs.end(), entry.state.begin(), entry.state.end());
  inputs.insert(inputs.end(), {grad, scale});
  inputs.insert(inputs.end(), coefficients.begin(), coefficients.end());
  for (Tensor& input : inputs) {
    if (!is_literal(input) && input.device() != param.device()) input = input.to(param.device());
  }
  update_in_place(guarded ? *rule_->guarded_program : *rule_->program, inputs);
  ++entry.updates;
}

// The norm and the scale stay on the device, so that the host does not wait for them.
Tensor Optimizer::held_norm() const {
  const OriginScope origin(rule_->name);
  Tensors squares;
  for (const Entry& entry : entries_) {
    if (entry.applied) squares.push_back(sum_of_squares(entry.held_grad).to(entries_[0].param.device()));
  }
  return sqrt(sum(stack(squares)));
}

Tensor Optimizer::clipping_scale(const Tensor& norm, const Operand& rescale) const {
  const OriginScope origin(rule_->name);
  const auto scale = [](auto length, auto factor, auto limit) {
    return factor * minimum(limit / (length * maximum(factor, -factor) + 1e-6), 1);
  };
  return fuse(scale, norm, rescale, rule_->preparation.clip_norm.value_or(std::numeric_limits<double>::infinity()));
}

}  // namespace spool::optim
