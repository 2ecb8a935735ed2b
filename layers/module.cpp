#include "spool/nn/module.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/tensor/tensor_impl.h"

namespace spool::nn {
namespace {

// Nothing is replaced until everything has been converted, so that running out of memory changes nothing.
template <class Convert>
void convert_all(const Module& module, Convert convert) {
  std::vector<NamedTensor> tensors = module.named_parameters();
  std::ranges::move(module.named_buffers(), std::back_inserter(tensors));
  std::vector<Tensor> converted;
  for (const NamedTensor& each : tensors) converted.push_back(convert(detach(each.tensor)));
  for (std::size_t index = 0; index < tensors.size(); ++index)
    replace_contents(tensors[index].tensor, converted[index]);
}

}  // namespace

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const NamedTensor& each : named_parameters()) tensors.push_back(each.tensor);
  return tensors;
}

std::vector<NamedTensor> Module::named_parameters() const { return distinct_tensors(false); }
std::vector<NamedTensor> Module::named_buffers() const { return distinct_tensors(true); }

StateDict Module::state_dict() const {
  StateDict state;
  collect("", false, state);
  collect("", true, state);
  return state;
}

Module& Module::get_submodule(std::string_view path) {
  const std::size_t dot = path.find('.');
  const auto member = std::ranges::find(members_, path.substr(0, dot), &Member::name);
  if (member == members_.end() || !member->child) fail("Module", "there is no submodule \"{}\"", path);
  return dot == std::string_view::npos ? *member->child : member->child->get_submodule(path.substr(dot + 1));
}

std::vector<Module*> Module::modules() {
  std::vector<Module*> all{this};
  for (const Member& member : members_) {
    if (member.child) std::ranges::copy(member.child->modules(), std::back_inserter(all));
  }
  return all;
}

void Module::train(bool training) {
  for (Module* module : modules()) module->training_ = training;
}

void Module::set_frozen(bool frozen) {
  for (Module* module : modules()) module->frozen_ = frozen;
  for (const Tensor& each : parameters()) each.impl().is_frozen = frozen;
}

void Module::to(Device device) {
  convert_all(*this, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("Module::to", "parameters must be floating-point, not {}", dtype);
  convert_all(*this, [&](const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.to(dtype) : tensor; });
}

Tensor& Module::param(const std::string& name, const Tensor& initial) {
  const bool as_it_is = !initial.defined() || initial.impl().is_parameter;
  return *add({.name = name, .tensor = std::make_unique<Tensor>(as_it_is ? initial : parameter(initial))}).tensor;
}

Tensor& Module::buffer(const std::string& name, const Tensor& initial) {
  const Tensor own = initial.defined() ? detach(initial).clone() : initial;
  if (own.defined()) own.impl().storage->is_weight = true;
  return *add({.name = name, .tensor = std::make_unique<Tensor>(own), .is_buffer = true}).tensor;
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> module) {
  return *add({.name = name, .child = std::move(module)}).child;
}

Module::Member& Module::add(Member member) {
  const std::string& name = member.name;
  if (name.empty() || name.find('.') != std::string::npos || !names_.insert(name).second) {
    fail("Module", "the name \"{}\" is empty, has a dot in it, or is taken", name);
  }
  return members_.emplace_back(std::move(member));
}

void Module::collect(const std::string& prefix, bool buffers, std::vector<NamedTensor>& found) const {
  for (const Member& member : members_) {
    if (member.child) {
      member.child->collect(prefix + member.name + ".", buffers, found);
    } else if (member.is_buffer == buffers && member.tensor->defined()) {
      if (!buffers && !member.tensor->impl().is_parameter) {
        fail("Module", "{}{} was assigned a plain tensor; use parameter(), or copy_ the values in", prefix,
             member.name);
      }
      found.push_back({prefix + member.name, *member.tensor});
    }
  }
}

std::vector<NamedTensor> Module::distinct_tensors(bool buffers) const {
  std::vector<NamedTensor> found;
  collect("", buffers, found);
  std::unordered_set<const TensorImpl*> seen;
  std::erase_if(found, [&](const NamedTensor& each) { return !seen.insert(&each.tensor.impl()).second; });
  return found;
}

}  // namespace spool::nn
