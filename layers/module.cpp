#include "spool/nn/module.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "layers/module_state.h"
#include "layers/parametrize/computed_tensor.h"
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
  for (ComputedTensor* each : ModuleState::current(module).computed_tensors()) each->withhold();
}

std::vector<NamedTensor> distinct_tensors(const Module& module, bool buffers) {
  std::vector<NamedTensor> found;
  ModuleState::current(module).collect("", buffers, found);
  std::unordered_set<const TensorImpl*> seen;
  std::erase_if(found, [&](const NamedTensor& each) { return !seen.insert(&each.tensor.impl()).second; });
  return found;
}

void list_modules(Module& module, const std::string& name, std::vector<NamedModule>& found) {
  if (Module* replacement = module.module_state().replacement) return list_modules(*replacement, name, found);
  found.push_back({name, &module});
  for (const NamedModule& child : module.named_children())
    list_modules(*child.module, name.empty() ? child.name : name + "." + child.name, found);
}

}  // namespace

Module::Module() : state_(std::make_unique<ModuleState>()) {}
Module::~Module() = default;

// What is moved from stays in its tree, where `set_submodule` may then put the module back inside a wrapper.
Module::Module(Module&& other) noexcept : state_(std::exchange(other.state_, std::make_unique<ModuleState>())) {
  other.state_->place = std::exchange(state_->place, {});
  other.state_->access = state_->access;
  other.state_->training = state_->training;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const NamedTensor& each : named_parameters()) tensors.push_back(each.tensor);
  return tensors;
}

std::vector<NamedTensor> Module::named_parameters() const { return distinct_tensors(*this, false); }
std::vector<NamedTensor> Module::named_buffers() const { return distinct_tensors(*this, true); }

StateDict Module::state_dict() const {
  StateDict state;
  for (const bool buffers : {false, true}) ModuleState::current(*this).collect("", buffers, state);
  return state;
}

Module& Module::get_submodule(std::string_view path) {
  Module* found = this;
  for (std::size_t start = 0, dot = 0; dot != std::string_view::npos; start = dot + 1) {
    dot = path.find('.', start);
    const ModuleState::Member* member = ModuleState::current(*found).find(path.substr(start, dot - start));
    if (member == nullptr || !member->child) fail("Module", "there is no submodule \"{}\"", path);
    found = member->child.get();
  }
  return *found;
}

Module& Module::replace_submodule(std::string_view path, std::unique_ptr<Module> module,
                                  const detail::ModuleKind& kind) {
  const ModuleState::Place place = get_submodule(path).state_->place;
  return place.parent->replace(*place.parent->find(place.name), std::move(module), kind);
}

std::vector<NamedModule> Module::named_children() {
  std::vector<NamedModule> children;
  for (const ModuleState::Member& member : ModuleState::current(*this).members) {
    if (member.child) children.push_back({member.name, member.child.get()});
  }
  return children;
}

std::vector<NamedModule> Module::named_modules() {
  std::vector<NamedModule> all;
  list_modules(*this, "", all);
  return all;
}

std::vector<Module*> Module::modules() {
  std::vector<Module*> all;
  for (const NamedModule& each : named_modules()) all.push_back(each.module);
  return all;
}

bool Module::is_training() const { return ModuleState::current(*this).training; }
bool Module::is_frozen() const { return ModuleState::current(*this).frozen; }

void Module::train(bool training) {
  for (Module* module : modules()) module->state_->training = training;
}

void Module::set_frozen(bool frozen) {
  for (Module* module : modules()) module->state_->frozen = frozen;
  for (const Tensor& each : parameters()) each.impl().is_frozen = frozen;
}

void Module::to(Device device) {
  convert_all(*this, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("Module::to", "parameters must be floating-point, not {}", dtype);
  convert_all(*this, [&](const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.to(dtype) : tensor; });
}

Tensor& Module::param(const std::string& name, const Tensor& initial) { return state_->add_parameter(name, initial); }
Tensor& Module::buffer(const std::string& name, const Tensor& initial) { return state_->add_buffer(name, initial); }

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> module, const detail::ModuleKind& kind) {
  return state_->adopt(name, std::move(module), kind);
}

void Module::set_recipe(const std::type_info& type, std::function<std::unique_ptr<Module>()> make) {
  state_->recipe = {&type, std::move(make)};
}

}  // namespace spool::nn
