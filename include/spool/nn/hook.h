#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

namespace nn {

/// Keeps a hook registered while it lives. It may outlive the module.
class [[nodiscard]] Hook {
 public:
  /// Takes a module's input and a value, and gives a new value or an undefined tensor.
  using Function = std::function<Tensor(const Tensor& input, const Tensor& value)>;

  Hook() = default;
  explicit Hook(std::shared_ptr<Function> function) : function_(std::move(function)) {}
  Hook(Hook&&) noexcept = default;
  Hook& operator=(Hook&&) noexcept = default;
  ~Hook() = default;

  void remove() { function_ = nullptr; }

 private:
  std::shared_ptr<Function> function_;
};

}  // namespace nn

namespace detail {

template <class Function, class... Tensors>
Tensor result_of_hook(Function& hook, const Tensors&... tensors) {
  if constexpr (std::is_void_v<std::invoke_result_t<Function&, const Tensors&...>>) {
    hook(tensors...);
    return {};
  } else {
    return hook(tensors...);
  }
}

template <class Function>
nn::Hook::Function as_hook(Function hook) {
  constexpr bool kTakesValue = std::is_invocable_v<Function&, const Tensor&>;
  constexpr bool kTakesBoth = std::is_invocable_v<Function&, const Tensor&, const Tensor&>;
  static_assert(kTakesValue || kTakesBoth, "a hook takes (const Tensor& output), or the input and then the output");
  return [hook = std::move(hook)]([[maybe_unused]] const Tensor& input, const Tensor& value) mutable {
    if constexpr (kTakesValue) {
      return result_of_hook(hook, value);
    } else if constexpr (kTakesBoth) {
      return result_of_hook(hook, input, value);
    } else {
      return value;
    }
  };
}

}  // namespace detail
}  // namespace spool
#pragma GCC visibility pop
