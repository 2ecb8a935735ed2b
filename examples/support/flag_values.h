#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "spool/state.h"

namespace CLI {
class App;
}

namespace support {

/// The flags of a run, as the last part of its checkpoints.
class FlagValues {
 public:
  FlagValues() = default;
  FlagValues(const CLI::App& parsed, const std::set<std::string>& left_out);

  /// False for a checkpoint in format version 1.
  static bool are_in(const std::filesystem::path& checkpoint);

  /// A line for each flag that differs.
  std::vector<std::string> changes_from(const FlagValues& earlier) const;

  spool::StateDict state_dict() const;
  void load_state_dict(const spool::StateDict& state);

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace support
