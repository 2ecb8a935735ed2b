#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "spool/tensor.h"

// For Spool's own use.

#pragma GCC visibility push(default)
namespace spool {

namespace nn {
class Module;
}  // namespace nn

namespace detail {

/// What can be done with a module only by knowing its type. A function is null where the type does not allow it.
struct ModuleKind {
  std::unique_ptr<nn::Module> (*make)() = nullptr;
  /// Turns `place` into `other`, which has the same type, so that references to it stay good.
  void (*move_over)(nn::Module& place, nn::Module& other) = nullptr;
  Tensor (*call)(nn::Module& module, const Tensor& x) = nullptr;
};

template <class Layer>
concept MapsTensors = std::is_invocable_r_v<Tensor, Layer&, const Tensor&>;

/// Stands for any argument of a constructor, other than a module to move from.
struct AnyArgument {
  template <class T>
    requires(!std::is_base_of_v<nn::Module, T>)
  operator T() const;
};

/// Whether all modules of a type are built alike. One that was given an argument may differ from the default.
template <class Layer, class Any = AnyArgument>
concept TakesNoArguments =
    std::is_default_constructible_v<Layer> && !std::is_constructible_v<Layer, Any> &&
    !std::is_constructible_v<Layer, Any, Any> && !std::is_constructible_v<Layer, Any, Any, Any> &&
    !std::is_constructible_v<Layer, Any, Any, Any, Any>;

template <class Layer, bool kCallable = MapsTensors<Layer>>
ModuleKind kind_of() {
  ModuleKind kind;
  if constexpr (TakesNoArguments<Layer>)
    kind.make = []() -> std::unique_ptr<nn::Module> { return std::make_unique<Layer>(); };
  kind.move_over = [](nn::Module& place, nn::Module& other) noexcept {
    auto* typed = static_cast<Layer*>(&place);
    std::destroy_at(typed);
    std::construct_at(typed, std::move(static_cast<Layer&>(other)));
  };
  if constexpr (kCallable)
    kind.call = [](nn::Module& module, const Tensor& x) -> Tensor { return static_cast<Layer&>(module)(x); };
  return kind;
}

}  // namespace detail
}  // namespace spool
#pragma GCC visibility pop
