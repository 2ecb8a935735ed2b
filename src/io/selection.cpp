#include "src/io/selection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "src/base/error.h"
#include "src/io/checkpoint.h"
#include "src/io/name_pattern.h"

namespace spool {
namespace {

std::string renamed(std::string name, const std::vector<Renaming>& rules) {
  for (const Renaming& rule : rules) name = spool::renamed(name, rule);
  return name;
}

/// The first word of a name, and the rest.
std::pair<std::string, std::string> split_part(const std::string& name) {
  const std::size_t dot = name.find('.');
  return {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)};
}

/// The part of a checkpoint that has the module's names, or "" to take the whole file.
std::string find_part(const std::string& op, const WeightsFile& file, const StateDict& own,
                      const std::vector<Renaming>& rules) {
  const bool is_own_checkpoint = detail::is_checkpoint(file);
  if (own.empty() || !(is_own_checkpoint || file.nests)) return "";
  std::unordered_set<std::string> wanted;
  for (const NamedTensor& each : own) wanted.insert(each.name);
  std::set<std::string> parts;
  for (const StoredTensor& each : file.tensors) {
    if (!is_own_checkpoint && wanted.contains(renamed(each.name, rules))) return "";
    if (const auto [part, rest] = split_part(each.name); wanted.contains(renamed(rest, rules))) parts.insert(part);
  }
  if (parts.size() > 1)
    fail(op, "the parts \"{}\" have names of the module's; choose one with .part", fmt::join(parts, "\" and \""));
  if (parts.empty() && is_own_checkpoint) fail(op, "no part of the checkpoint has names of the module's");
  return parts.empty() ? "" : *parts.begin();
}

std::vector<StoredTensor> take_part(const std::string& op, const WeightsFile& file, const std::string& part) {
  std::vector<StoredTensor> taken;
  std::set<std::string> parts;
  for (const auto& [name, read] : file.tensors) {
    if (name.starts_with(part + ".")) taken.push_back({name.substr(part.size() + 1), read});
    parts.insert(split_part(name).first);
  }
  if (taken.empty()) fail(op, "it has no part \"{}\"; its names start with {}", part, fmt::join(parts, ", "));
  if (detail::is_checkpoint(file)) {
    if (const std::string fault = detail::checkpoint_fault(file); !fault.empty()) fail(op, "{}", fault);
  }
  return taken;
}

bool has_any_within(const auto& tensors, const std::string& pattern) {
  return std::ranges::any_of(tensors, [&](const auto& each) { return is_within(each.name, pattern); });
}

}  // namespace

bool is_within_any(const std::string& name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return is_within(name, pattern); });
}

std::vector<StoredTensor> select_weights(const std::string& op, const WeightsFile& file, const StateDict& own,
                                         const LoadOptions& options) {
  const std::string part = options.part.empty() ? find_part(op, file, own, options.rename) : options.part;
  const std::vector<StoredTensor> stored = part.empty() ? file.tensors : take_part(op, file, part);
  std::vector<StoredTensor> all = stored;
  for (StoredTensor& each : all) each.name = renamed(each.name, options.rename);

  // A mistyped pattern would otherwise load a head that was to stay, or a square matrix the wrong way round.
  const std::string_view when = options.rename.empty() ? "" : " after renaming";
  for (const std::string& pattern : options.skip) {
    if (!has_any_within(all, pattern) && !has_any_within(own, pattern))
      fail(op, "neither the file nor the module has \"{}\" to skip{}", pattern, when);
  }
  for (const std::string& pattern : options.transpose) {
    if (!has_any_within(all, pattern)) fail(op, "the file has no \"{}\" to transpose{}", pattern, when);
  }

  std::vector<StoredTensor> selected;
  std::unordered_map<std::string, std::string> origins;
  for (std::size_t index = 0; index < all.size(); ++index) {
    auto& [name, read] = all[index];
    if (is_within_any(name, options.skip)) continue;
    if (const auto [origin, is_new] = origins.emplace(name, stored[index].name); !is_new)
      fail(op, "both {} and {} get the name \"{}\"", origin->second, stored[index].name, name);
    if (is_within_any(name, options.transpose)) {
      read = [as_stored = stored[index].read] {
        const Tensor tensor = as_stored();
        return tensor.dim() == 2 ? tensor.transpose(0, 1) : tensor;
      };
    }
    selected.push_back(std::move(all[index]));
  }
  return selected;
}

}  // namespace spool
