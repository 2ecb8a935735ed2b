#include "src/state/earlier_state.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>
#include <unordered_set>

namespace spool {
namespace {

using Entry = EarlierLayout::Entry;
using Layouts = std::vector<std::shared_ptr<const EarlierLayout>>;

/// Those that are alive, after adding one if that is given.
Layouts layouts(const std::shared_ptr<const EarlierLayout>& added = nullptr) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::vector<std::weak_ptr<const EarlierLayout>>;
  const std::scoped_lock lock(mutex);
  std::erase_if(known, [](const auto& each) { return each.expired(); });
  if (added) known.push_back(added);
  Layouts alive;
  for (const auto& each : known) {
    if (auto layout = each.lock()) alive.push_back(std::move(layout));
  }
  return alive;
}

/// The name under which a state had an entry that it now calls `name`, or "". The state may be that of a module around
/// the model, or of one within it.
std::string stored_as(const Entry& entry, const std::string& name) {
  if (entry.earlier_name.empty()) return "";
  if (name.ends_with(entry.name)) return name.substr(0, name.size() - entry.name.size()) + entry.earlier_name;
  if (!entry.name.ends_with(name)) return "";
  const std::string scope = entry.name.substr(0, entry.name.size() - name.size());
  return entry.earlier_name.starts_with(scope) ? entry.earlier_name.substr(scope.size()) : "";
}

void rename(const EarlierLayout& layout, const StateDict& expected, StateDict& given) {
  std::unordered_map<const TensorImpl*, const Entry*> changed;
  for (const Entry& entry : layout.entries) {
    if (entry.name != entry.earlier_name) changed.emplace(entry.tensor, &entry);
  }
  std::unordered_map<std::string, Tensor> stored;
  for (const auto& [name, tensor] : given) stored.emplace(name, tensor);

  StateDict added;
  std::unordered_set<std::string> replaced;
  for (const auto& [name, tensor] : expected) {
    const auto entry = changed.find(&tensor.impl());
    if (entry == changed.end()) continue;
    const std::string earlier = stored_as(*entry->second, name);
    if (stored.contains(name)) {
      // An entry that a load skips is given as itself. Any other shows that the state has the present layout.
      if (!stored.at(name).is(tensor)) return;
    } else if (earlier.empty() || stored.contains(earlier)) {
      added.push_back({name, earlier.empty() ? tensor : stored.at(earlier)});
    }
    replaced.insert(earlier);
  }
  for (const NamedTensor& each : expected) replaced.erase(each.name);
  std::erase_if(given, [&](const NamedTensor& each) { return replaced.contains(each.name); });
  given.insert(given.end(), added.begin(), added.end());
}

struct Place {
  const EarlierLayout* layout = nullptr;
  const Entry* entry = nullptr;
};

/// The smallest module that holds all of a run of parameters, with its dot.
std::string common_scope(std::span<const Place> run) {
  std::string scope = run[0].entry->name;
  for (const Place& place : run) scope.erase(std::ranges::mismatch(scope, place.entry->name).in1, scope.end());
  return scope.substr(0, scope.rfind('.') + 1);
}

/// What a program gave an optimizer where it now gives this run of a model's parameters. It may have asked a module
/// for all of its parameters, or have picked them one by one.
std::vector<const TensorImpl*> earlier_run(std::span<const Place> run, bool by_modules) {
  const std::vector<Entry>& entries = run[0].layout->entries;
  const auto count_within = [&](const std::string& scope) {
    return std::ranges::count_if(entries,
                                 [&](const Entry& each) { return each.is_parameter && each.name.starts_with(scope); });
  };
  const std::string scope = count_within("") == std::ssize(run) ? "" : common_scope(run);
  const bool is_module = by_modules && count_within(scope) == std::ssize(run);
  std::map<std::size_t, const TensorImpl*> by_position;
  for (const Entry& each : entries) {
    const bool was_given =
        is_module ? each.earlier_name.starts_with(scope) : std::ranges::count(run, &each, &Place::entry) > 0;
    if (was_given && each.earlier_position) by_position.emplace(*each.earlier_position, each.tensor);
  }
  std::vector<const TensorImpl*> tensors;
  for (const auto& [position, tensor] : by_position) tensors.push_back(tensor);
  return tensors;
}

}  // namespace

void declare_earlier_layout(const std::shared_ptr<const EarlierLayout>& layout) { layouts(layout); }

StateDict with_present_names(const StateDict& expected, StateDict given) {
  for (const auto& layout : layouts()) rename(*layout, expected, given);
  return given;
}

std::vector<std::optional<std::size_t>> earlier_positions(const std::vector<Tensor>& params, std::size_t count) {
  const Layouts alive = layouts();
  std::unordered_map<const TensorImpl*, Place> by_tensor;
  for (const auto& layout : alive) {
    for (const Entry& entry : layout->entries) by_tensor[entry.tensor] = {layout.get(), &entry};
  }
  std::vector<Place> places;
  for (const Tensor& param : params) places.push_back(by_tensor[&param.impl()]);

  std::vector<std::optional<std::size_t>> positions(params.size());
  for (const bool by_modules : {true, false}) {
    std::unordered_map<const TensorImpl*, std::size_t> earlier;
    for (std::size_t start = 0, end = 1; start < params.size(); start = end++) {
      if (places[start].layout == nullptr) {
        earlier.emplace(&params[start].impl(), earlier.size());
        continue;
      }
      while (end < params.size() && places[end].layout == places[start].layout &&
             places[end].entry > places[end - 1].entry) {
        ++end;
      }
      for (const TensorImpl* tensor : earlier_run(std::span(places).subspan(start, end - start), by_modules))
        earlier.emplace(tensor, earlier.size());
    }
    if (earlier.size() != count) continue;
    for (std::size_t index = 0; index < params.size(); ++index) {
      if (const auto found = earlier.find(&params[index].impl()); found != earlier.end())
        positions[index] = found->second;
    }
    return positions;
  }
  return {};
}

}  // namespace spool
