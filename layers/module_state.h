#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "spool/nn/module.h"

namespace spool::nn {

class ComputedTensor;

/// All that `Module` keeps. It is on the heap, so children can point to it while their parent moves.
struct ModuleState {
  /// A child, a parameter or a buffer.
  struct Member {
    std::string name;
    std::unique_ptr<Module> child = nullptr;
    std::unique_ptr<Tensor> tensor = nullptr;
    bool is_buffer = false;
    bool is_replacement = false;         ///< The child is not the one that the parent was constructed with.
    ComputedTensor* computed = nullptr;  ///< What gives a parametrized tensor its values.
  };

  /// How far Spool can step into the module's calls.
  enum class Access : std::uint8_t { none, hooks, hooks_and_replacement };

  /// Where the module is in its tree.
  struct Place {
    ModuleState* parent = nullptr;
    std::string name = {};
    detail::ModuleKind kind = {};
  };

  /// How to construct another module of this type, which may be a base of the module's own.
  struct Recipe {
    const std::type_info* type = nullptr;
    std::function<std::unique_ptr<Module>()> make = nullptr;
  };

  /// The state of the module itself or, if that has been replaced by one of another type, of the replacement.
  static ModuleState& current(const Module& module);
  static void copy_settings(Module& copy, const Module& original) { copy.copy_settings_from(original); }

  // Each throws if the name is empty, has a dot in it, or is taken.

  Member& add(Member member);
  Tensor& add_parameter(const std::string& name, const Tensor& initial);
  Tensor& add_buffer(const std::string& name, const Tensor& initial);
  Module& adopt(const std::string& name, std::unique_ptr<Module> module, const detail::ModuleKind& kind);

  /// The child of this name, which is made as a plain `Module` if there is none.
  ModuleState& scope(const std::string& name);

  /// Null if there is none.
  Member* find(std::string_view name);
  void erase(std::string_view name);

  /// `Module::set_submodule` for one of the members.
  Module& replace(Member& member, std::unique_ptr<Module> module, const detail::ModuleKind& kind);

  /// The dotted name within a module above this one; by default within the root.
  std::string path(const ModuleState* within = nullptr) const;
  const ModuleState& root() const { return place.parent != nullptr ? place.parent->root() : *this; }

  /// The parameters or the buffers of the whole tree, under every name that they have.
  void collect(const std::string& prefix, bool buffers, StateDict& found) const;

  /// The parametrized tensors of the whole tree or, if `skips_hookable`, those that no module below computes itself.
  std::vector<ComputedTensor*> computed_tensors(bool skips_hookable = false) const;
  void note_parametrization();

  std::vector<Member> members;
  std::map<std::string, std::size_t, std::less<>> positions;
  bool training = true;
  bool frozen = false;
  Access access = Access::none;
  Place place;
  Recipe recipe;
  bool may_be_parametrized = false;  ///< Spares the calls of all other trees a search.

  std::vector<std::weak_ptr<Hook::Function>> hooks_before;
  std::vector<std::weak_ptr<Hook::Function>> hooks_after;

  /// For those who watch the module without owning it.
  std::shared_ptr<const ModuleState> lifetime{this, [](const ModuleState* /*state*/) {}};

  Module* replacement = nullptr;
  std::vector<std::unique_ptr<Module>> replaced_children;  ///< References to them may still be called.
};

/// `Hookable::with_hooks` for any module.
Tensor call_with_hooks(const Module& module, const Tensor& x, const std::function<Tensor(const Tensor&)>& body);

}  // namespace spool::nn
