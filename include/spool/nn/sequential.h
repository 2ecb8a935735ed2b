#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::nn {

/// Applies its layers in order. Unless they are given names, those are "0", "1", and so on. Without any, it returns its
/// input.
class Sequential : public Module {
 public:
  Sequential() = default;

  template <std::invocable<const Tensor&>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  /// Adds a module, and returns it in its new place.
  template <std::derived_from<Module> Layer>
  Layer& append(const std::string& name, Layer layer) {
    Layer& placed = child(name, std::move(layer));
    steps_.emplace_back(std::ref(placed));
    return placed;
  }

  template <std::derived_from<Module> Layer>
  Layer& append(Layer layer) {
    return append(std::to_string(steps_.size()), std::move(layer));
  }

  /// Adds a plain function. Parameters that it captures do not become this module's.
  template <std::invocable<const Tensor&> Function>
    requires(!std::derived_from<Function, Module>)
  void append(Function function) {
    steps_.emplace_back(std::move(function));
  }

  std::size_t size() const { return steps_.size(); }

  Tensor operator()(const Tensor& x) { return run(x, 0, size()); }

  /// Applies only the steps from `first` to before `end`.
  Tensor run(Tensor x, std::size_t first, std::size_t end) {
    for (std::size_t step = first; step < end; ++step) x = steps_.at(step)(x);
    return x;
  }

 private:
  std::vector<std::function<Tensor(const Tensor&)>> steps_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
