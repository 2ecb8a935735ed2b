#include "src/core/state_match.h"

#include <unordered_map>
#include <unordered_set>

#include "src/core/error.h"

namespace spool {

std::vector<Tensor> match_state(std::string_view op, const StateDict& expected, const StateDict& given) {
  std::unordered_map<std::string_view, Tensor> by_name;
  for (const auto& [name, tensor] : given) by_name.emplace(name, tensor);

  std::string problems;
  std::unordered_set<std::string_view> known;
  std::unordered_map<const TensorImpl*, Tensor> found;
  for (const auto& [name, tensor] : expected) {
    known.insert(name);
    const auto entry = by_name.find(name);
    if (entry == by_name.end()) continue;
    const Tensor& value = entry->second;
    found.emplace(&tensor.impl(), value);
    if (value.shape() != tensor.shape() || is_floating(value.dtype()) != is_floating(tensor.dtype())) {
      problems += fmt::format("\n  {} is {} {}, but must be {} {}", name, value.dtype(), value.shape(), tensor.dtype(),
                              tensor.shape());
    }
  }
  std::vector<Tensor> values;
  for (const auto& [name, tensor] : expected) {
    values.push_back(found[&tensor.impl()]);
    if (!values.back().defined()) problems += fmt::format("\n  {} is missing", name);
  }
  for (const auto& [name, tensor] : given) {
    if (!known.contains(name)) problems += fmt::format("\n  {} is not expected", name);
  }
  if (!problems.empty()) fail(op, "the stored state does not fit:{}", problems);
  return values;
}

}  // namespace spool
