#include "layers/module_state.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "layers/parametrize/computed_tensor.h"
#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/tensor/tensor_impl.h"

namespace spool::nn {
namespace {

/// Frees a replaced module's memory, and makes sure that nobody goes on using its weights unawares.
void drop_tensors(ModuleState& state) {
  for (ModuleState::Member& member : state.members) {
    member.computed = nullptr;
    if (member.child) drop_tensors(member.child->module_state());
    if (member.tensor) *member.tensor = {};
  }
}

}  // namespace

ModuleState& ModuleState::current(const Module& module) {
  ModuleState& own = module.module_state();
  return own.replacement != nullptr ? current(*own.replacement) : own;
}

ModuleState::Member& ModuleState::add(Member member) {
  const std::string& name = member.name;
  if (name.empty() || name.find('.') != std::string::npos || !positions.emplace(name, members.size()).second) {
    fail("Module", "the name \"{}\" is empty, has a dot in it, or is taken", name);
  }
  return members.emplace_back(std::move(member));
}

Tensor& ModuleState::add_parameter(const std::string& name, const Tensor& initial) {
  const bool as_it_is = !initial.defined() || initial.impl().is_parameter;
  return *add({.name = name, .tensor = std::make_unique<Tensor>(as_it_is ? initial : parameter(initial))}).tensor;
}

Tensor& ModuleState::add_buffer(const std::string& name, const Tensor& initial) {
  const Tensor own = initial.defined() ? detach(initial).clone() : initial;
  if (own.defined()) own.impl().storage->is_weight = true;
  return *add({.name = name, .tensor = std::make_unique<Tensor>(own), .is_buffer = true}).tensor;
}

Module& ModuleState::adopt(const std::string& name, std::unique_ptr<Module> module, const detail::ModuleKind& kind) {
  Module& child = *add({.name = name, .child = std::move(module)}).child;
  child.module_state().place = {this, name, kind};
  if (child.module_state().may_be_parametrized) note_parametrization();
  return child;
}

ModuleState& ModuleState::scope(const std::string& name) {
  const Member* member = find(name);
  if (member != nullptr && member->child) return member->child->module_state();
  return adopt(name, std::make_unique<Module>(), detail::kind_of<Module>()).module_state();
}

ModuleState::Member* ModuleState::find(std::string_view name) {
  const auto found = positions.find(name);
  return found != positions.end() ? &members[found->second] : nullptr;
}

void ModuleState::erase(std::string_view name) {
  const auto found = positions.find(name);
  const std::size_t erased = found->second;
  positions.erase(found);
  members.erase(members.begin() + static_cast<std::ptrdiff_t>(erased));
  for (auto& [other, position] : positions) position -= position > erased ? 1 : 0;
}

Module& ModuleState::replace(Member& member, std::unique_ptr<Module> module, const detail::ModuleKind& kind) {
  Module& old = *member.child;
  Module& fresh = *module;
  const Access access = old.module_state().access;
  const bool is_alike = typeid(old) == typeid(fresh);
  if (!is_alike && (access != Access::hooks_and_replacement || kind.call == nullptr)) {
    fail(
        "set_submodule",
        "\"{}\" can be replaced only by a module of its own type, unless it is Hookable or a step of a Sequential, and "
        "both take one tensor and return one",
        member.name);
  }
  if (std::ranges::any_of(old.module_state().computed_tensors(), &ComputedTensor::is_in_use))
    fail("set_submodule", "\"{}\" cannot be replaced while its parametrized weights are cached", member.name);
  fresh.train(old.is_training());
  if (is_alike) {
    kind.move_over(old, fresh);
  } else {
    drop_tensors(old.module_state());
    old.module_state().replacement = &fresh;
    replaced_children.push_back(std::exchange(member.child, std::move(module)));
  }
  ModuleState& placed = member.child->module_state();
  placed.place = {this, member.name, kind};
  placed.access = std::max(placed.access, access);
  if (placed.may_be_parametrized) note_parametrization();
  member.is_replacement = true;
  return *member.child;
}

std::string ModuleState::path(const ModuleState* within) const {
  if (this == within || place.parent == nullptr) return "";
  const std::string above = place.parent->path(within);
  return above.empty() ? place.name : above + "." + place.name;
}

void ModuleState::collect(const std::string& prefix, bool buffers, StateDict& found) const {
  for (const Member& member : members) {
    if (member.child) {
      member.child->module_state().collect(prefix + member.name + ".", buffers, found);
    } else if (member.is_buffer == buffers && member.computed == nullptr && member.tensor->defined()) {
      if (!buffers && !member.tensor->impl().is_parameter) {
        fail("Module", "{}{} was assigned a plain tensor; use parameter(), or copy_ the values in", prefix,
             member.name);
      }
      found.push_back({prefix + member.name, *member.tensor});
    }
  }
}

std::vector<ComputedTensor*> ModuleState::computed_tensors(bool skips_hookable) const {
  std::vector<ComputedTensor*> found;
  if (!may_be_parametrized) return found;
  for (const Member& member : members) {
    if (member.computed != nullptr) found.push_back(member.computed);
    if (!member.child || (skips_hookable && member.child->module_state().access != Access::none)) continue;
    std::ranges::copy(member.child->module_state().computed_tensors(skips_hookable), std::back_inserter(found));
  }
  return found;
}

void ModuleState::note_parametrization() {
  for (ModuleState* each = this; each != nullptr; each = each->place.parent) each->may_be_parametrized = true;
}

}  // namespace spool::nn
