#include "spool/optim/optimizer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "optim/algorithms/lazy_rows.h"
#include "optim/lasting_state.h"
#include "optim/rates/rates.h"
#include "optim/update_rule.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/autograd/sparse_lookup.h"
#include "src/dispatch/lazy_mode.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"

namespace spool::optim {
namespace {

constexpr std::string_view kMixedScales =
    "the steps of one update must all go through a LossScaler, or none; flush() before changing over";

/// Cancels a step that is opened in its scope, if an exception leaves it open.
class CancelOnError {
 public:
  CancelOnError(Optimizer& optimizer, const bool& is_open) : optimizer_(optimizer), is_open_(is_open) {}
  ~CancelOnError() {
    if (is_open_ && !was_open_) optimizer_.cancel_step();
  }
  CancelOnError(const CancelOnError&) = delete;
  CancelOnError& operator=(const CancelOnError&) = delete;

 private:
  Optimizer& optimizer_;
  const bool& is_open_;
  bool was_open_ = is_open_;
};

/// The parameter that a pair from `backward` is meant for.
const TensorImpl* updated_by(const Tensor& param) {
  const SparseLookup* lookup = sparse_lookup_of(param);
  return &(lookup != nullptr ? lookup->table : param).impl();
}

}  // namespace

Optimizer::Optimizer(const Tensors& params, const Schedule& schedule, std::unique_ptr<UpdateRule> rule)
    : rates_(std::make_unique<Rates>(rule->name)) {
  add_rule(params, &schedule, std::move(rule));
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::add(const Tensors& params, const Option<Schedule>& schedule, std::unique_ptr<UpdateRule> rule,
                    UpdateRule::Moments version1_moments) {
  const UpdateRule::Preparation& whole = this->rule().preparation;
  const UpdateRule::Preparation& own = rule->preparation;
  if (own.rescale_grad != whole.rescale_grad || own.clip_norm != whole.clip_norm || own.accumulate != whole.accumulate)
    fail(rule->name, "rescale_grad, clip_norm and accumulate hold for all groups; give them to the constructor");
  rule->version1_moments = std::move(version1_moments);
  add_rule(params, schedule.is_named() ? &schedule : nullptr, std::move(rule));
}

void Optimizer::add_rule(const Tensors& params, const Schedule* schedule, std::unique_ptr<UpdateRule> rule) {
  if (params.empty()) fail(rule->name, "got no parameters");
  for (const Tensor& param : params) {
    if (!param.impl().is_parameter)
      fail(rule->name, "a tensor of shape {} is not a parameter; make it with parameter()", param.shape());
  }
  rates_->add_group(schedule, steps_);
  rules_.push_back(std::move(rule));
  for (const Tensor& param : params) {
    const auto [position, is_new] = positions_.try_emplace(&param.impl(), entries_.size());
    if (is_new) entries_.push_back({param});
    move_to_last_group(entries_[position->second]);
  }
}

void Optimizer::move_to_last_group(Entry& entry) {
  const UpdateRule::Moments& known = rules_[std::exchange(entry.group, rules_.size() - 1)]->moments;
  const Tensors old = std::exchange(entry.state, {});
  if (old.empty() || known.empty()) {
    // Its moments start now, and the first update is a special one for them.
    entry.updates = 0;
    entry.skipped = {};
  }
  if (old.empty()) return;
  for (const std::string_view moment : rules_.back()->moments) {
    const auto found = std::ranges::find(known, moment);
    entry.state.push_back(found == known.end() ? zeros_like(entry.param) : old[found - known.begin()]);
  }
  if (old.size() > known.size()) entry.state.push_back(old.back());  // The remainder.
}

double Optimizer::learning_rate(std::size_t group) const { return rates_->at(group, steps_); }

void Optimizer::set_learning_rate(Schedule schedule, std::size_t group) {
  rates_->set(group, std::move(schedule), steps_);
}

Tensor Optimizer::grad_norm() const {
  if (!last_norm_.defined())
    fail(rule().name, "no update has measured its gradients yet; give it a clip_norm, which may be infinite, and step");
  return abs(last_norm_ * last_rescale_);
}

Tensors Optimizer::parameters() const {
  Tensors params;
  for (const Entry& entry : entries_) params.push_back(entry.param);
  return params;
}

void Optimizer::apply(const Tensor& param, const Tensor& grad) {
  if (held_scale_.defined() && positions_.contains(updated_by(param))) fail(rule().name, kMixedScales);
  Entry* entry = accept(param, grad);
  if (entry == nullptr) return;
  const UpdateRule::Preparation& whole = rule().preparation;
  if (whole.clip_norm || whole.accumulate > 1 || rule().is_lazy()) return hold(*entry, param, grad);
  update(*entry, grad, Operand(whole.rescale_grad).tensor(), host_coefficients(*entry), false);
  entry->applied = true;
}

void Optimizer::step() {
  if (end_batch()) update_from_held();
}

void Optimizer::step(Backward pairs) {
  const CancelOnError guard(*this, is_open_);
  for (const auto& [param, grad] : pairs) apply(param, grad);
  step();
}

void Optimizer::step(std::span<const ParamGrad> pairs) {
  const CancelOnError guard(*this, is_open_);
  for (const auto& [param, grad] : pairs) apply(param, grad);
  step();
}

void Optimizer::flush() {
  if (held_batches_ == 0) return;
  if (std::ranges::any_of(entries_, &Entry::applied)) fail(rule().name, "a step is open; end it before flush()");
  prepare_for_failure();
  update_from_held();
}

void Optimizer::update_from_held() {
  if (held_scale_.defined()) return static_cast<void>(update_unscaled());
  const NoGrad unrecorded;
  last_norm_ = {};
  const double share = rule().preparation.rescale_grad / static_cast<double>(held_batches_);
  const Tensor scale = rule().preparation.clip_norm ? clipping_scale(held_norm(), share) : Operand(share).tensor();
  for (Entry& entry : entries_) {
    if (entry.held_grad.defined()) update(entry, entry.held_grad, scale, host_coefficients(entry), false);
  }
  end_update();
}

Tensor Optimizer::step_scaled(const Tensor& loss, const Tensor& loss_scale, const GradientExchange& exchange) {
  if (!held_scale_.defined() && (held_batches_ > 0 || std::ranges::any_of(entries_, &Entry::applied)))
    fail(rule().name, kMixedScales);
  const CancelOnError guard(*this, is_open_);
  // The steps of an update keep its first scale, though another optimizer may have changed the scaler's since.
  Tensor scale = held_batches_ > 0 ? held_scale_.to(loss.device()) : loss_scale;
  if (held_batches_ == 0 && rule().preparation.accumulate > 1) scale = scale.clone();
  const auto hold_all = [&](auto&& pairs) {
    for (const auto& [param, grad] : pairs) {
      if (Entry* entry = accept(param, grad)) {
        held_scale_ = scale;
        hold(*entry, param, grad);
      }
    }
  };
  exchange ? hold_all(exchange(backward(loss * scale))) : hold_all(backward(loss * scale));
  return end_batch() ? update_unscaled() : Tensor();
}

/// Gives the entries that hold a gradient counters that they share with no other entry, and lists those.
Tensors Optimizer::skip_counters(Device device) {
  std::map<std::shared_ptr<TensorImpl>, bool> is_also_idle;
  for (const Entry& entry : entries_) is_also_idle[entry.skipped.handle()] |= !entry.held_grad.defined();
  std::map<std::shared_ptr<TensorImpl>, Tensor> successors;
  Tensors counters;
  for (Entry& entry : entries_) {
    if (!entry.held_grad.defined()) continue;
    const Tensor& old = entry.skipped;
    Tensor& counter = successors[old.handle()];
    if (!counter.defined()) {
      counter = old.defined() ? old.to(device) : zeros({}, {DType::f64, device});
      if (counter.is(old) && is_also_idle[old.handle()]) counter = counter.clone();
      counters.push_back(counter);
    }
    entry.skipped = counter;
  }
  return counters;
}

Tensor Optimizer::update_unscaled() {
  const NoGrad unrecorded;
  const Tensor norm = held_norm();
  Tensor finite = norm < std::numeric_limits<double>::infinity();
  const double share = rule().preparation.rescale_grad / static_cast<double>(held_batches_);
  const Tensor scale = clipping_scale(norm, share / held_scale_.to(norm.device()));
  const Tensors counters = skip_counters(norm.device());

  std::map<std::tuple<std::size_t, int64_t, const TensorImpl*>, Tensors> by_update;
  for (Entry& entry : entries_) {
    if (!entry.held_grad.defined()) continue;
    Tensors& coefficients = by_update[{entry.group, entry.updates, &entry.skipped.impl()}];
    if (coefficients.empty()) {
      const Tensor count = entry.updates + 1 - entry.skipped;
      for (const Program* program : rules_[entry.group]->coefficient_programs) {
        coefficients.push_back(run_program(*program, {Operand(learning_rate(entry.group)).tensor(), count}));
      }
      coefficients.push_back(finite);
    }
    update(entry, entry.held_grad, scale, coefficients, true);
  }
  for (const Tensor& counter : counters) counter += finite == false;
  end_update();
  return finite;
}

void Optimizer::cancel_step() {
  for (Entry& entry : entries_) {
    entry.applied = false;
    entry.held_grad = {};
    entry.held_rows = {};
  }
  held_batches_ = 0;
  held_scale_ = {};
  is_open_ = false;
}

Optimizer::Entry* Optimizer::accept(const Tensor& param, const Tensor& grad) {
  if (const LazyMode* lazy = LazyMode::active(); lazy != nullptr && !lazy->runs_kernels()) {
    fail(rule().name, "cannot take a step within infer_shapes");
  }
  const TensorImpl* updated = updated_by(param);
  const auto position = positions_.find(updated);
  if (position == positions_.end() || !updated->requires_grad()) return nullptr;
  Entry& entry = entries_[position->second];
  if (!entry.param.is(param) && !rule().is_lazy())
    fail(rule().name, "the table {} is a sparse embedding's; give it to SparseAdam, or leave out sparse",
         entry.param.shape());
  if (entry.applied && !rule().is_lazy())
    fail(rule().name, "a parameter of shape {} got two gradients in one step; call step() between them", param.shape());
  if (grad.shape() != param.shape() || grad.device() != param.device()) {
    fail(rule().name, "a gradient {} on {} does not fit its parameter, {} on {}", grad.shape(), grad.device(),
         param.shape(), param.device());
  }
  if (!std::exchange(is_open_, true)) prepare_for_failure();
  return &entry;
}

void Optimizer::hold(Entry& entry, const Tensor& param, const Tensor& grad) {
  const SparseLookup* lookup = sparse_lookup_of(param);
  if (lookup != nullptr && (entry.held_rows.defined() || !entry.held_grad.defined())) {
    const RowGradient total = add_rows({entry.held_rows, entry.held_grad}, {lookup->rows, detach(grad)});
    std::tie(entry.held_rows, entry.held_grad) = std::tie(total.rows, total.values);
  } else if (rule().is_lazy() && entry.held_grad.defined()) {
    const Tensor added = lookup != nullptr ? lookup->whole_gradient(detach(grad)) : detach(grad);
    entry.held_grad = at_least_f32(whole_held_grad(entry)).to(grad.device()) + added;
    entry.held_rows = {};
  } else if (rule().preparation.accumulate == 1) {
    entry.held_grad = grad;
  } else if (entry.held_grad.defined()) {
    entry.held_grad = entry.held_grad.to(grad.device());
    entry.held_grad += detach(grad);
  } else {
    entry.held_grad = detach(grad).to(arithmetic_type(grad.dtype())).clone();
  }
  entry.applied = true;
}

Tensor Optimizer::whole_held_grad(const Entry& entry) {
  return entry.held_rows.defined() ? SparseLookup{entry.param, entry.held_rows}.whole_gradient(entry.held_grad)
                                   : entry.held_grad;
}

/// Returns whether an update is due.
bool Optimizer::end_batch() {
  if (std::ranges::none_of(entries_, &Entry::applied)) {
    fail(rule().name,
         "the step got no gradient for any of its parameters; write step(backward(loss)), or apply each pair");
  }
  for (Entry& entry : entries_) entry.applied = false;
  is_open_ = false;
  return ++held_batches_ >= rule().preparation.accumulate;
}

void Optimizer::end_update() {
  cancel_step();
  ++steps_;
}

const Tensors& Optimizer::host_coefficients(Entry& entry) const {
  if (entry.skipped.defined()) {
    entry.updates = entry.updates_made();
    entry.skipped = {};
  }
  return rules_[entry.group]->coefficients_for(learning_rate(entry.group), static_cast<double>(entry.updates + 1));
}

void Optimizer::update(Entry& entry, const Tensor& grad, const Tensor& scale, const Tensors& coefficients,
                       bool guarded) {
  UpdateRule& rule = *rules_[entry.group];
  const OriginScope origin(rule.name);
  const Tensor& param = entry.param;
  // The state of a 16-bit parameter is f32. It follows a parameter that has been moved or converted.
  const DType dtype = arithmetic_type(param.dtype());
  const bool is_narrow = has_remainder(param.dtype());
  const std::size_t state_count = rule.moments.size() + (is_narrow ? 1 : 0);
  if (entry.state.size() > state_count) entry.state.pop_back();
  while (entry.state.size() < state_count) {
    const LazyMode::Scope at_once(param.impl().storage->awaited_from != nullptr ? LazyMode::active() : nullptr);
    entry.state.push_back(zeros_like(param));
  }
  for (Tensor& state : entry.state) convert_state(state, param.device(), dtype);

  Tensors inputs;
  inputs.reserve(Program::kMaxOperands);
  inputs.push_back(param);
  inputs.insert(inputs.end(), entry.state.begin(), entry.state.end());
  inputs.insert(inputs.end(), {grad, scale});
  inputs.insert(inputs.end(), coefficients.begin(), coefficients.end());
  for (Tensor& input : inputs) {
    if (!is_literal(input) && input.device() != param.device()) input = input.to(param.device());
  }
  rule.run({std::move(inputs), 1 + state_count, guarded, entry.held_rows});
  ++entry.updates;
}

// The norm and the scale stay on the device, so that the host does not wait for them.
Tensor Optimizer::held_norm() const {
  const OriginScope origin(rule().name);
  Tensors squares;
  for (const Entry& entry : entries_) {
    const Tensor& grad = entry.held_grad;
    if (grad.defined()) squares.push_back(sum_of_squares(grad, all_axes(grad.dim())).to(entries_[0].param.device()));
  }
  return sqrt(sum(stack(squares)));
}

Tensor Optimizer::clipping_scale(const Tensor& norm, const Operand& rescale) {
  const OriginScope origin(rule().name);
  last_norm_ = norm;
  last_rescale_ = rescale.tensor();
  const auto scale = [](auto length, auto factor, auto limit) {
    return factor * minimum(limit / (length * maximum(factor, -factor) + 1e-6), 1);
  };
  return fuse(scale, norm, rescale, rule().preparation.clip_norm.value_or(std::numeric_limits<double>::infinity()));
}

}  // namespace spool::optim
