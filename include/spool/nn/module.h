#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "spool/nn/hook.h"
#include "spool/nn/module_kind.h"
#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::nn {

class Hookable;
struct ModuleState;

struct NamedModule {
  std::string name;  ///< Dotted, and empty for the module that was asked.
  Module* module;
};

/// A layer or a model: a tree of named parameters, buffers and children. Derive from it, declare members with `child`,
/// `param` and `buffer`, and give it an `operator()`. Those members live on the heap, so a module can move; only
/// `deep_copy` copies one.
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  // These cover the whole tree, in the order of declaration. A tensor that is shared appears once.

  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<NamedTensor> named_buffers() const;
  /// The parameters, then the buffers, under every name that they have. They are not copies.
  StateDict state_dict() const;

  /// Copies values in. If any is missing, unexpected or of another shape, throws with a list of them all and changes
  /// nothing.
  void load_state_dict(const StateDict& state);

  /// The module below this one with a dotted name, such as "layer1.0". Throws if there is none.
  Module& get_submodule(std::string_view path);

  /// The same as its own type. Throws if it has another.
  template <std::derived_from<Module> Layer>
  Layer& get_submodule(std::string_view path) {
    auto* typed = dynamic_cast<Layer*>(&get_submodule(path));
    if (typed == nullptr) throw Error("Module: the submodule \"" + std::string(path) + "\" is of another type");
    return *typed;
  }

  /// Puts a layer in the place of a submodule, in that one's mode, and returns it there. If the two have one type,
  /// references to the old one now refer to the new one. Otherwise the old one loses its tensors and passes its calls
  /// on; both must then map a tensor to a tensor, and the old one must take hooks, or this throws and changes nothing.
  template <std::derived_from<Module> Layer>
  Layer& set_submodule(std::string_view path, Layer layer) {
    return static_cast<Layer&>(
        replace_submodule(path, std::make_unique<Layer>(std::move(layer)), detail::kind_of<Layer>()));
  }

  /// This module and all below it, parents first.
  std::vector<Module*> modules();
  std::vector<NamedModule> named_modules();
  /// Those directly below it.
  std::vector<NamedModule> named_children();

  /// Calls a submodule whose type is not at hand, with its hooks. Throws unless it maps a tensor to a tensor, and is
  /// `Hookable` or belongs to a `Sequential` or a `ModuleList`.
  Tensor call(const Tensor& x);

  // Hooks run in the order of their registration, for as long as their handles live. One that returns a tensor replaces
  // what it was given; one that returns nothing only looks. Spool's layers take hooks, as do the steps of a
  // `Sequential` and your `Hookable` modules. Any other module throws.

  /// Calls `hook(output)`, or `hook(input, output)`, after each call of this module.
  template <class Function>
  Hook register_forward_hook(Function hook) {
    return add_hook(detail::as_hook(std::move(hook)), false);
  }

  /// Calls `hook(input)` before each call.
  template <std::invocable<const Tensor&> Function>
  Hook register_forward_pre_hook(Function hook) {
    return add_hook(detail::as_hook(std::move(hook)), true);
  }

  /// Modules start in training mode. The mode decides what dropout and batch norm do.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;

  /// A frozen module gets no gradients and keeps its running statistics, even in training mode.
  void freeze() { set_frozen(true); }
  void unfreeze() { set_frozen(false); }
  bool is_frozen() const;

  /// Moves or converts the whole tree. Parameters keep their identity, so an optimizer made earlier still works.
  void to(Device device);
  /// Leaves integer buffers as they are.
  void to(DType dtype);

  /// For Spool's own use.
  ModuleState& module_state() const { return *state_; }

 protected:
  // Each throws if the name is empty, has a dot in it, or is taken.

  template <std::derived_from<Module> Layer>
  Layer& child(const std::string& name, Layer layer) {
    // Asking whether a generic operator() takes a tensor may not compile, so only a type that promises to is asked.
    if constexpr (std::derived_from<Layer, Hookable>) {
      return callable_child(name, std::move(layer));
    } else {
      return static_cast<Layer&>(
          adopt(name, std::make_unique<Layer>(std::move(layer)), detail::kind_of<Layer, false>()));
    }
  }

  /// The same for one that `call` is to work on, if it maps a tensor to a tensor.
  template <std::derived_from<Module> Layer>
  Layer& callable_child(const std::string& name, Layer layer) {
    return static_cast<Layer&>(adopt(name, std::make_unique<Layer>(std::move(layer)), detail::kind_of<Layer>()));
  }

  /// Declares a parameter with these initial values. A tensor that already is a parameter is shared, as is one that is
  /// assigned to the result later; an undefined one is left out.
  Tensor& param(const std::string& name, const Tensor& initial);

  /// Declares state that is not trained, such as a running mean.
  Tensor& buffer(const std::string& name, const Tensor& initial);

  /// In a constructor: notes its arguments, with which `deep_copy` then builds another.
  template <class Self, class... Arguments>
  void constructed_from(const Arguments&... arguments) {
    set_recipe(typeid(Self), [=] { return std::make_unique<Self>(arguments...); });
  }

  /// `deep_copy` calls this on the copy, once that has its tensors and children. Override it to take over members that
  /// have changed since construction; `original` has this module's type.
  virtual void copy_settings_from(const Module& /*original*/) {}

 private:
  friend struct ModuleState;

  Module& adopt(const std::string& name, std::unique_ptr<Module> module, const detail::ModuleKind& kind);
  Module& replace_submodule(std::string_view path, std::unique_ptr<Module> module, const detail::ModuleKind& kind);
  Hook add_hook(Hook::Function function, bool before);
  void set_recipe(const std::type_info& type, std::function<std::unique_ptr<Module>()> make);
  void set_frozen(bool frozen);

  std::unique_ptr<ModuleState> state_;
};

/// A module whose `operator()` does its work inside `with_hooks`, as all of Spool's layers do. C++ calls your own
/// `operator()` directly, so only this lets Spool step in: to run hooks, to compute parametrized weights, to pass the
/// call on to a replacement, and to put the module's name into an error.
class Hookable : public Module {
 protected:
  /// A module that takes or gives more than one tensor can be replaced only by one of its own type.
  enum class Signature : bool { tensor_to_tensor, other };

  Hookable(Signature signature = Signature::tensor_to_tensor);

  /// Calls `body` on `x`, or on what hooks have made of that, and returns what they make of the result.
  Tensor with_hooks(const Tensor& x, const std::function<Tensor(const Tensor&)>& body) const;
};

/// A deep copy of the parameters and buffers, and the way back to it.
StateDict snapshot(const Module& module);
inline void restore(Module& module, const StateDict& state) { module.load_state_dict(state); }

/// A table of the parameters by module, with their totals.
std::string summary(const Module& module);

}  // namespace spool::nn
#pragma GCC visibility pop
