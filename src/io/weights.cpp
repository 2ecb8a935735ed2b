#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>
#include <unordered_map>
#include <unordered_set>

#include "spool/io.h"
#include "src/io/safetensors.h"
#include "src/io/selection.h"
#include "src/state/earlier_state.h"
#include "src/state/state_match.h"
#include "src/tensor/tensor_impl.h"

namespace spool {
namespace {

std::unordered_map<std::string, Tensor> by_name(const StateDict& state) {
  std::unordered_map<std::string, Tensor> tensors;
  for (const auto& [name, tensor] : state) tensors.emplace(name, tensor);
  return tensors;
}

/// The entries of `own` that get no value from `given`, under any of their names.
StateDict left_out(StateDict own, const StateDict& given) {
  const auto values = by_name(given);
  std::unordered_set<const TensorImpl*> covered;
  for (const auto& [name, tensor] : own) {
    if (values.contains(name)) covered.insert(&tensor.impl());
  }
  std::erase_if(own, [&](const NamedTensor& each) { return covered.contains(&each.tensor.impl()); });
  return own;
}

bool is_same_view(const Tensor& first, const Tensor& second) {
  return first.impl().storage == second.impl().storage && first.impl().offset == second.impl().offset &&
         first.shape() == second.shape() && first.strides() == second.strides();
}

/// Leaves one name of each tied weight that has one value, which so needs one write, and no memory for a comparison.
void drop_repeats(StateDict& own, StateDict& given) {
  const auto values = by_name(given);
  std::unordered_map<const TensorImpl*, NamedTensor> first_values;
  for (const auto& [name, tensor] : own) {
    if (values.contains(name)) first_values.emplace(&tensor.impl(), NamedTensor{name, values.at(name)});
  }
  std::unordered_set<std::string> repeats;
  for (const auto& [name, tensor] : own) {
    const auto first = first_values.find(&tensor.impl());
    if (first == first_values.end() || first->second.name == name) continue;
    if (!values.contains(name) || is_same_view(values.at(name), first->second.tensor)) repeats.insert(name);
  }
  for (StateDict* state : {&own, &given})
    std::erase_if(*state, [&](const NamedTensor& each) { return repeats.contains(each.name); });
}

LoadReport load_into(const std::string& op, const WeightsFile& file, nn::Module& module, const LoadOptions& options) {
  StateDict own = module.state_dict();
  const std::vector<StoredTensor> stored = select_weights(op, file, own, options);

  // Names are matched on stand-ins, so that only what the module takes is read.
  StateDict given;
  std::unordered_map<const TensorImpl*, const StoredTensor*> sources;
  for (const StoredTensor& each : stored) {
    given.push_back({each.name, blank("load", {0}, DType::u8, Device::cpu())});
    sources.emplace(&given.back().tensor.impl(), &each);
  }
  // An entry stays as it is by being given as its own value. Files from before PyTorch counted batches lack that count,
  // which affects no result.
  for (const NamedTensor& each : left_out(own, given)) {
    if (is_within_any(each.name, options.skip) || each.name.ends_with("num_batches_tracked")) given.push_back(each);
  }
  given = with_present_names(own, given);

  const auto targets = by_name(own);
  LoadReport report;
  bool takes_any = false;
  for (auto& [name, tensor] : given) {
    const auto source = sources.find(&tensor.impl());
    if (!targets.contains(name)) {
      report.unexpected_keys.push_back(name);
    } else if (source != sources.end()) {
      tensor = source->second->read();
      takes_any = true;
    }
  }
  // If no name matches, the strict load's error lists those of both sides.
  if (!options.strict && takes_any) {
    std::erase_if(given, [&](const NamedTensor& each) { return !targets.contains(each.name); });
    for (const NamedTensor& each : left_out(own, given)) {
      report.missing_keys.push_back(each.name);
      given.push_back(each);
    }
  }
  drop_repeats(own, given);
  copy_state(op, own, given);
  return report;
}

std::string op_for(const std::filesystem::path& path) { return "load: " + path.string(); }

}  // namespace

void save(const std::filesystem::path& path, const StateDict& tensors) {
  write_safetensors("save", path, {tensors, {{"format", "pt"}}});
}

StateDict load(const std::filesystem::path& path, const LoadOptions& options) {
  return read_all(select_weights(op_for(path), open_weights("load", path), {}, options));
}

LoadReport load(const std::filesystem::path& path, nn::Module& module, const LoadOptions& options) {
  return load_into(op_for(path), open_weights("load", path), module, options);
}

LoadReport load_state_dict(const StateDict& tensors, nn::Module& module, const LoadOptions& options) {
  WeightsFile file;
  for (const NamedTensor& each : tensors) file.tensors.push_back({each.name, [&each] { return each.tensor; }});
  return load_into("load_state_dict", file, module, options);
}

std::ostream& operator<<(std::ostream& stream, const LoadReport& report) {
  if (report.missing_keys.empty() && report.unexpected_keys.empty()) return stream << "all names matched";
  const auto list = [](const std::vector<std::string>& names) {
    return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  };
  return stream << "missing: " << list(report.missing_keys) << "\nunexpected: " << list(report.unexpected_keys);
}

}  // namespace spool
