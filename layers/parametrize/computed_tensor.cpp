#include "layers/parametrize/computed_tensor.h"

#include "layers/eval_mode.h"
#include "spool/autocast.h"
#include "spool/grad_mode.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"
#include "src/dispatch/export_mode.h"

namespace spool::nn {

ComputedTensor::ComputedTensor(std::optional<int> norm_axis)
    : length(param("original0", {})), original(param(norm_axis ? "original1" : "original", {})) {
  constructed_from<ComputedTensor>(norm_axis);
  if (!norm_axis) return;
  append([own_length = &length, axis = *norm_axis](const Tensor& direction) {
    return direction * (*own_length / norm_for_each(direction, axis));
  });
}

ComputedTensor& ComputedTensor::install(ModuleState& owner, ModuleState::Member& member, std::optional<int> norm_axis) {
  auto made = std::make_unique<ComputedTensor>(norm_axis);
  ComputedTensor& computed = *made;
  computed.original = *member.tensor;
  if (norm_axis) {
    computed.length = parameter(norm_for_each(detach(computed.original), *norm_axis));
    computed.length.impl().is_frozen = computed.original.impl().is_frozen;
  }
  computed.train(owner.training);
  const std::string name = member.name;  // Adding a member moves the others.
  owner.scope(kScope).adopt(name, std::move(made), detail::kind_of<ComputedTensor>());
  computed.member().computed = &computed;
  owner.note_parametrization();
  computed.withhold();
  return computed;
}

void ComputedTensor::discard_all(ModuleState& owner) {
  std::vector<ComputedTensor*> own;
  for (const ModuleState::Member& member : owner.members) {
    if (member.computed != nullptr) own.push_back(member.computed);
  }
  for (ComputedTensor* each : own) each->uninstall(each->original);
}

void ComputedTensor::uninstall(const Tensor& parameter) {
  ModuleState& layer = owner();
  ModuleState& scope = *module_state().place.parent;
  *member().tensor = parameter;
  member().computed = nullptr;
  scope.erase(std::string(module_state().place.name));
  if (scope.members.empty()) layer.erase(kScope);
}

void ComputedTensor::take_step(Sequential holder) {
  std::vector<ModuleState::Member>& children = holder.module_state().members;
  if (children.empty()) {
    return append([shared = std::make_shared<Sequential>(std::move(holder))](const Tensor& x) { return (*shared)(x); });
  }
  const std::string name = std::to_string(size());
  const detail::ModuleKind kind = children[0].child->module_state().place.kind;
  module_state().adopt(name, std::move(children[0].child), kind).train(owner().training);
  add_step(name);
}

Tensor ComputedTensor::compute() {
  const Autocast unrounded(DType::f32);
  const Tensor values = (*this)(original);
  // A handle of its own, since steps may return the trained tensor itself.
  return values.expand(values.shape());
}

void ComputedTensor::acquire() {
  const std::scoped_lock lock(users_->mutex);
  if (users_->count == 0) *member().tensor = compute();
  ++users_->count;
}

void ComputedTensor::release() noexcept {
  const std::scoped_lock lock(users_->mutex);
  --users_->count;
  withhold();
}

void ComputedTensor::withhold() noexcept {
  if (is_in_use()) return;
  *member().tensor = without_values(blank("parametrization", original.shape(), original.dtype(), original.device()));
}

void ComputedTensor::copy_settings_from(const Module& other) {
  Sequential::copy_settings_from(other);
  member().computed = this;
  owner().note_parametrization();
  withhold();
}

Tensor FoundParameter::values() const {
  if (member.computed == nullptr) return detach(*member.tensor);
  const NoGrad unrecorded;
  const EvalMode mode(member.computed);
  return member.computed->compute();
}

FoundParameter find_parameter(std::string_view op, Module& module, const std::string& path) {
  const std::size_t dot = path.rfind('.');
  ModuleState& owner =
      ModuleState::current(dot == std::string::npos ? module : module.get_submodule(path.substr(0, dot)));
  ModuleState::Member* member = owner.find(path.substr(dot + 1));
  if (member == nullptr || member->child || member->is_buffer || !member->tensor->defined())
    fail(op, "there is no parameter \"{}\"", path);
  if (member->computed != nullptr && member->computed->is_in_use())
    fail(op, "\"{}\" cannot be changed while its values are cached", path);
  return {owner, *member};
}

Tensor norm_for_each(const Tensor& x, int axis) {
  Axes others = all_axes(x.dim());
  others.erase(axis);
  return norm(x, others, {.keepdim = true});
}

}  // namespace spool::nn
