#pragma once

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "layers/module_state.h"
#include "src/tensor/tensor_impl.h"

namespace spool::onnx::imported {

/// A name that cannot be a path, or that repeats another, gets underscores for its dots, and a number.
inline std::vector<std::string> valid_paths(std::vector<std::string> names) {
  constexpr int kDeepest = 32;
  const std::set<std::string> all(names.begin(), names.end());
  std::set<std::string> seen;
  for (std::size_t index = 0; index < names.size(); ++index) {
    std::string& name = names[index];
    const auto below = all.lower_bound(name + '.');
    const bool is_also_a_scope = below != all.end() && below->starts_with(name + '.');
    if (is_also_a_scope || !seen.insert(name).second || ('.' + name + '.').find("..") != std::string::npos ||
        std::ranges::count(name, '.') > kDeepest) {
      std::ranges::replace(name, '.', '_');
      name += '#' + std::to_string(index);
    }
  }
  return names;
}

/// The order in which a tree lists these paths: each module's members come together, where its first one was declared.
inline std::vector<std::size_t> tree_order(const std::vector<std::string>& paths) {
  std::unordered_map<std::string, std::size_t> first_within;
  std::vector<std::vector<std::size_t>> keys;
  for (const std::string& path : paths) {
    std::vector<std::size_t> key;
    for (std::size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
      key.push_back(first_within.emplace(path.substr(0, dot), keys.size()).first->second);
    key.push_back(keys.size());
    keys.push_back(std::move(key));
  }
  std::vector<std::size_t> order(paths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t first, std::size_t second) { return keys[first] < keys[second]; });
  return order;
}

/// Makes a submodule for each part of a dotted name, so that "layer4" can be frozen as in a model that was written by
/// hand. Returns where the tensor now lives.
inline const Tensor& declare_weight(nn::ModuleState& scope, const std::string& name, const Tensor& tensor) {
  const std::size_t dot = name.find('.');
  if (dot != std::string::npos) return declare_weight(scope.scope(name.substr(0, dot)), name.substr(dot + 1), tensor);
  const bool is_buffer = tensor.defined() && !tensor.impl().is_parameter;
  return is_buffer ? scope.add_buffer(name, tensor) : scope.add_parameter(name, tensor);
}

}  // namespace spool::onnx::imported
