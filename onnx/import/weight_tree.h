#pragma once

#include <algorithm>
#include <set>
#include <unordered_map>

#include "spool/nn/module.h"
#include "src/core/tensor_impl.h"

namespace spool::onnx::imported {

/// A submodule for each part of a dotted name, so that "layer4" can be frozen as in a model that was written by hand.
class WeightTree : public nn::Module {
 public:
  /// Returns where each tensor now lives. A name that cannot be a path gets underscores for its dots, and a number.
  std::vector<const Tensor*> declare_all(const StateDict& weights) {
    constexpr int kDeepest = 32;
    std::set<std::string> names;
    for (const NamedTensor& each : weights) names.insert(each.name);
    std::vector<const Tensor*> places;
    for (auto [name, tensor] : weights) {
      const auto below = names.lower_bound(name + '.');
      const bool is_also_a_scope = below != names.end() && below->starts_with(name + '.');
      if (is_also_a_scope || ('.' + name + '.').find("..") != std::string::npos ||
          std::ranges::count(name, '.') > kDeepest) {
        std::ranges::replace(name, '.', '_');
        name += '#' + std::to_string(places.size());
      }
      places.push_back(declare(name, tensor));
    }
    return places;
  }

 private:
  const Tensor* declare(const std::string& name, const Tensor& tensor) {
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) return &(tensor.impl().is_parameter ? param(name, tensor) : buffer(name, tensor));
    WeightTree*& inner = scopes_[name.substr(0, dot)];
    if (inner == nullptr) inner = &child(name.substr(0, dot), WeightTree());
    return inner->declare(name.substr(dot + 1), tensor);
  }

  std::unordered_map<std::string, WeightTree*> scopes_;
};

}  // namespace spool::onnx::imported
