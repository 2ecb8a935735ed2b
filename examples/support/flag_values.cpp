#include "examples/support/flag_values.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "spool/io.h"

namespace support {
namespace {

/// Numbers get one spelling, so that 4e-3 is no change from 0.004.
std::string value_of(const CLI::Option& flag) {
  if (flag.get_expected_max() == 0) return flag.as<bool>() ? "on" : "off";
  if (flag.get_type_name() == "FLOAT") return fmt::format("{}", flag.as<double>());
  const std::string text = flag.empty() ? flag.get_default_str() : fmt::format("{}", fmt::join(flag.results(), " "));
  return text.empty() ? "\"\"" : text;
}

}  // namespace

FlagValues::FlagValues(const CLI::App& parsed, const std::set<std::string>& left_out) {
  for (const CLI::Option* flag : parsed.get_options()) {
    if (!left_out.contains(flag->get_name())) values_[flag->get_name()] = value_of(*flag);
  }
}

bool FlagValues::are_in(const std::filesystem::path& checkpoint) {
  return std::ranges::any_of(spool::load(checkpoint),
                             [](const spool::NamedTensor& each) { return each.name.ends_with(".--epochs"); });
}

std::vector<std::string> FlagValues::changes_from(const FlagValues& earlier) const {
  if (earlier.values_.empty()) return {"resuming from a checkpoint that does not record its flags; give the same ones"};
  std::vector<std::string> lines;
  for (const auto& [name, value] : values_) {
    const auto old = earlier.values_.find(name);
    if (old == earlier.values_.end() || old->second == value) continue;
    lines.push_back(fmt::format("resuming with {} {} in place of {}{}", name, value, old->second,
                                name == "--seed" ? ", to no effect: the checkpoint has the random state" : ""));
  }
  return lines;
}

spool::StateDict FlagValues::state_dict() const {
  spool::StateDict state;
  for (const auto& [name, value] : values_)
    state.push_back({name, spool::tensor(std::vector<std::uint8_t>(value.begin(), value.end()))});
  return state;
}

void FlagValues::load_state_dict(const spool::StateDict& state) {
  values_.clear();
  for (const auto& [name, tensor] : state) {
    const std::vector<std::uint8_t> bytes = tensor.to_vector<std::uint8_t>();
    values_[name].assign(bytes.begin(), bytes.end());
  }
}

}  // namespace support
