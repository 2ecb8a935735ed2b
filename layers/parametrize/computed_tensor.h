#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "layers/module_state.h"
#include "spool/nn/sequential.h"

namespace spool::nn {

/// The steps that lead from a trained tensor to a parametrized one, which is a member of a module, its owner. As in
/// PyTorch, this is the child "parametrizations.NAME" of that owner.
///
/// The owner's member holds values only while someone has acquired them. At other times it has only a shape, so that
/// nobody computes with a stale weight, or with the unparametrized one.
class ComputedTensor : public Sequential {
 public:
  static constexpr const char* kScope = "parametrizations";

  /// With an axis, the first step is weight norm along that.
  explicit ComputedTensor(std::optional<int> norm_axis);

  /// Parametrizes a member that is not yet, with no steps but weight norm's.
  static ComputedTensor& install(ModuleState& owner, ModuleState::Member& member, std::optional<int> norm_axis);

  /// Drops the owner's parametrizations, if it has any, and gives its members their trained tensors back.
  static void discard_all(ModuleState& owner);

  /// Gives the member this parameter in place of the parametrization, and destroys this object.
  void uninstall(const Tensor& parameter);

  /// Takes over the one step of `holder`.
  void take_step(Sequential holder);

  Tensor compute();

  // Calls may nest, and may come from several threads. The first computes the values, and the last drops them.
  void acquire();
  void release() noexcept;
  bool is_in_use() const { return users_->count > 0; }

  /// Leaves the member without values, unless it is in use.
  void withhold() noexcept;

  ModuleState& owner() const { return *module_state().place.parent->place.parent; }
  ModuleState::Member& member() const { return *owner().find(module_state().place.name); }

  Tensor& length;  ///< Undefined but for weight norm.
  Tensor& original;

 private:
  struct Users {
    std::mutex mutex;
    int count = 0;
  };

  void copy_settings_from(const Module& other) override;

  std::unique_ptr<Users> users_ = std::make_unique<Users>();
};

/// A parameter, which may be parametrized, and the module that has it.
struct FoundParameter {
  ModuleState& owner;
  ModuleState::Member& member;

  /// The tensor that is trained.
  const Tensor& original() const { return member.computed != nullptr ? member.computed->original : *member.tensor; }

  /// Its values now, as in eval mode, and without history.
  Tensor values() const;
};

/// Throws in the name of `op` if there is no parameter with this dotted name, or if its values are cached.
FoundParameter find_parameter(std::string_view op, Module& module, const std::string& path);

/// The Euclidean norm for each position along an axis, with all other axes kept at size 1.
Tensor norm_for_each(const Tensor& x, int axis);

}  // namespace spool::nn
