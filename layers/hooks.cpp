#include <stdexcept>

#include "layers/module_state.h"
#include "spool/nn/parametrize.h"
#include "src/base/error.h"
#include "src/base/override.h"

// What happens around a call of a module.

namespace spool::nn {
namespace {

using Hooks = std::vector<std::weak_ptr<Hook::Function>>;

// The list is a copy, since a hook may register another.
Tensor run_hooks(Hooks hooks, const Tensor* input, Tensor value) {  // NOLINT(performance-unnecessary-value-param)
  for (const std::weak_ptr<Hook::Function>& registered : hooks) {
    const std::shared_ptr<Hook::Function> hook = registered.lock();
    const Tensor result = hook ? (*hook)(input != nullptr ? *input : value, value) : Tensor();
    if (result.defined()) value = result;
  }
  return value;
}

/// Changes the message in place, so that the error keeps its type. The innermost layer gets there first.
void name_layer(Error& error, const ModuleState& state) {
  constexpr std::string_view kMarker = " (in the layer \"";
  const std::string path = state.path();
  const std::string_view message = error.what();
  if (path.empty() || message.find(kMarker) != std::string_view::npos) return;
  static_cast<std::runtime_error&>(error) = std::runtime_error(fmt::format("{}{}{}\")", message, kMarker, path));
}

}  // namespace

Tensor call_with_hooks(const Module& module, const Tensor& x, const std::function<Tensor(const Tensor&)>& body) {
  const ModuleState& state = module.module_state();
  if (state.replacement != nullptr) return state.replacement->call(x);
  // A Sequential has already done all this around its step, and a derived class around its base.
  thread_local constinit const ModuleState* innermost = nullptr;
  if (innermost == &state) return body(x);
  const Override<const ModuleState*> running(innermost, &state);
  try {
    const CachedWeights weights(state.computed_tensors(true), module);
    const Tensor input = run_hooks(state.hooks_before, nullptr, x);
    return run_hooks(state.hooks_after, &input, body(input));
  } catch (Error& error) {
    name_layer(error, state);
    throw;
  }
}

Tensor Module::call(const Tensor& x) {
  if (state_->replacement != nullptr) return state_->replacement->call(x);
  if (state_->place.kind.call == nullptr) {
    fail("Module::call",
         "\"{}\" is not a submodule that is known to take one tensor and return one; call it by its own type, which "
         "get_submodule<Type> gives",
         state_->path());
  }
  return call_with_hooks(*this, x, [this](const Tensor& input) { return state_->place.kind.call(*this, input); });
}

Hook Module::add_hook(Hook::Function function, bool before) {
  ModuleState& state = ModuleState::current(*this);
  if (state.access == ModuleState::Access::none) {
    fail("Module",
         "a hook on \"{}\" would never run, since its operator() is called directly. Hook a layer inside it, make it a "
         "step of a Sequential, or derive it from nn::Hookable",
         state.path());
  }
  Hooks& hooks = before ? state.hooks_before : state.hooks_after;
  std::erase_if(hooks, [](const auto& each) { return each.expired(); });
  auto shared = std::make_shared<Hook::Function>(std::move(function));
  hooks.emplace_back(shared);
  return Hook(std::move(shared));
}

Hookable::Hookable(Signature signature) {
  using enum ModuleState::Access;
  module_state().access = signature == Signature::tensor_to_tensor ? hooks_and_replacement : hooks;
}

Tensor Hookable::with_hooks(const Tensor& x, const std::function<Tensor(const Tensor&)>& body) const {
  return call_with_hooks(*this, x, body);
}

}  // namespace spool::nn
