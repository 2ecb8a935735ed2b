#include "spool/nn/deep_copy.h"

#include <unordered_map>

#include "layers/module_state.h"
#include "layers/parametrize/computed_tensor.h"
#include "spool/grad_mode.h"
#include "spool/nn/sequential.h"
#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/dispatch/op.h"
#include "src/ops/layout/copy.h"

// A copy is constructed anew, which binds its references, and is then made to match the original member by member.

namespace spool {
namespace {

using nn::Module;
using nn::ModuleState;

constexpr std::string_view kDeepCopy = "deep_copy";

std::string title_of(const ModuleState& state) {
  return state.place.parent == nullptr ? "the module" : fmt::format("\"{}\"", state.path());
}

bool have_one_type(const Module& first, const Module& second) { return typeid(first) == typeid(second); }

std::unique_ptr<Module> construct_like(const Module& original, const detail::ModuleKind& kind) {
  const ModuleState& state = original.module_state();
  // One that was moved out of a derived model has that model's recipe.
  if (typeid(original) == typeid(nn::Sequential)) return std::make_unique<nn::Sequential>();
  if (state.recipe.type != nullptr && *state.recipe.type == typeid(original)) return state.recipe.make();
  for (const auto make : {state.place.kind.make, kind.make}) {
    std::unique_ptr<Module> fresh = make != nullptr ? make() : nullptr;
    if (fresh && have_one_type(*fresh, original)) return fresh;
  }
  fail(kDeepCopy,
       "the arguments that {} was constructed with are not known. Call constructed_from in its constructor, or give "
       "deep_copy a function that constructs the model",
       title_of(state));
}

class Copier {
 public:
  void match(Module& copy, const Module& original) {
    ModuleState& own = copy.module_state();
    ModuleState& other = original.module_state();
    // A parametrization that a constructor has made may since have been merged; the original's are copied like any
    // other child.
    nn::ComputedTensor::discard_all(own);
    for (const ModuleState::Member& member : own.members) {
      const ModuleState::Member* counterpart = other.find(member.name);
      if (counterpart == nullptr || (counterpart->child == nullptr) != (member.child == nullptr))
        fail(kDeepCopy, "{} has no \"{}\" like that of a newly constructed one", title_of(other), member.name);
    }
    own.training = other.training;
    own.frozen = other.frozen;
    own.access = other.access;
    for (const ModuleState::Member& member : other.members)
      member.child ? match_child(own, member) : match_tensor(own, member, other);
    ModuleState::copy_settings(copy, original);
  }

 private:
  void match_child(ModuleState& parent, const ModuleState::Member& original) {
    const Module& child = *original.child;
    const detail::ModuleKind& kind = child.module_state().place.kind;
    ModuleState::Member* own = parent.find(original.name);
    if (own == nullptr) return match(parent.adopt(original.name, construct_like(child, kind), kind), child);
    if (original.is_replacement || !have_one_type(*own->child, child))
      parent.replace(*own, construct_like(child, kind), kind);
    match(*own->child, child);
  }

  void match_tensor(ModuleState& owner, const ModuleState::Member& original, const ModuleState& original_owner) {
    ModuleState::Member* own = owner.find(original.name);
    if (own == nullptr) own = &owner.add({.name = original.name, .tensor = std::make_unique<Tensor>()});
    own->is_buffer = original.is_buffer;
    const Tensor& tensor = *original.tensor;
    if (tensor.defined() && own->tensor->defined() && tensor.shape() != own->tensor->shape()) {
      fail(kDeepCopy, "\"{}\" of {} is {}, but in a newly constructed one it is {}", original.name,
           title_of(original_owner), tensor.shape(), own->tensor->shape());
    }
    // What computes a parametrized tensor is a child, and sets it up once it has been copied.
    if (original.computed == nullptr) *own->tensor = tensor.defined() ? copy_of(tensor) : tensor;
  }

  const Tensor& copy_of(const Tensor& original) {
    Tensor& copy = copies_[&original.impl()];
    if (copy.defined()) return copy;
    copy = copy_in_order(detach(original), memory_order(original));
    copy.impl().is_parameter = original.impl().is_parameter;
    copy.impl().is_frozen = original.impl().is_frozen;
    copy.impl().storage->is_weight = true;
    return copy;
  }

  std::unordered_map<const TensorImpl*, Tensor> copies_;  ///< Tensors that are tied stay so.
};

}  // namespace

std::unique_ptr<Module> detail::deep_copy(const Module& original, const ModuleKind& kind,
                                          const std::function<std::unique_ptr<Module>()>& make) {
  if (original.module_state().replacement != nullptr)
    fail(kDeepCopy, "{} has been replaced; get_submodule gives the new one", title_of(original.module_state()));
  const LocalRandom apart({});
  std::unique_ptr<Module> copy = make ? make() : construct_like(original, kind);
  if (!have_one_type(*copy, original))
    fail(kDeepCopy, "the function constructs a module of another type than the original");
  Copier().match(*copy, original);
  return copy;
}

}  // namespace spool
