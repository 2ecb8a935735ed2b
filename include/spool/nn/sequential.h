#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::nn {

/// Applies its layers in order. Unless they are given names, those are "0", "1", and so on. Without any, it returns its
/// input.
class Sequential : public Hookable {
 public:
  Sequential() = default;

  template <class... Layers>
  explicit Sequential(Layers&&... layers) {
    (append(std::forward<Layers>(layers)), ...);
  }

  /// Adds a module, which it takes over, and returns that in its new place. Or adds a function from a tensor to a
  /// tensor; parameters that it captures do not become this module's.
  template <class Layer>
  decltype(auto) append(Layer&& layer) {
    if constexpr (std::derived_from<std::remove_cvref_t<Layer>, Module>) {
      return append(std::to_string(size()), std::forward<Layer>(layer));
    } else if constexpr (is_step<Layer>()) {
      steps_.push_back({"", std::forward<Layer>(layer)});
    }
  }

  /// The same under a name. A function then becomes a module, so that it can take hooks.
  template <class Layer>
  decltype(auto) append(const std::string& name, Layer&& layer) {
    if constexpr (!is_step<Layer>()) {
      return;
    } else if constexpr (std::derived_from<Layer, Module>) {
      Layer& placed = callable_child(name, std::forward<Layer>(layer));
      add_step(name);
      return placed;
    } else {
      return append_function(name, std::forward<Layer>(layer));
    }
  }

  std::size_t size() const { return steps_.size(); }

  /// The module of a step; a negative index counts from the end. Throws if there is no such step, or if it is a
  /// function.
  Module& operator[](std::int64_t index) { return get_submodule(name_at(index)); }

  /// The same as its own type. Throws if it has another.
  template <std::derived_from<Module> Layer>
  Layer& at(std::int64_t index) {
    return get_submodule<Layer>(name_at(index));
  }

  Tensor operator()(const Tensor& x);

  /// Applies only the steps from `first` to before `end`.
  Tensor run(Tensor x, std::size_t first, std::size_t end);

 protected:
  void copy_settings_from(const Module& original) override;

  /// Makes a child the next step.
  void add_step(const std::string& name);

 private:
  struct Step {
    std::string name;  ///< Of a child, or empty for a function.
    std::function<Tensor(const Tensor&)> function = nullptr;
  };

  /// Says once what is wrong with an argument of `append`, which then compiles nothing more for it.
  template <class Argument, class Layer = std::decay_t<Argument>>
  static constexpr bool is_step() {
    constexpr bool kIsCopied = std::derived_from<Layer, Module> && !std::same_as<Argument, Layer>;
    static_assert(!kIsCopied,
                  "Sequential takes a module over, so pass std::move(layer); std::ref(layer) only calls it");
    static_assert(kIsCopied || detail::MapsTensors<Layer>,
                  "a step of a Sequential must be a module or a function that takes one Tensor and returns one Tensor; "
                  "wrap anything else, such as an LSTM or a function with options, in a module or a lambda");
    return !kIsCopied && detail::MapsTensors<Layer>;
  }

  Module& append_function(const std::string& name, std::function<Tensor(const Tensor&)> function);
  const std::string& name_at(std::int64_t index) const;

  std::vector<Step> steps_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
