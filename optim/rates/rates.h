#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "optim/rates/schedule_memory.h"
#include "spool/optim/schedule.h"
#include "spool/state.h"

namespace spool::optim {

/// The learning rates of an optimizer's groups. `step` is always the number of updates made so far.
class Rates {
 public:
  explicit Rates(std::string_view optimizer) : optimizer_(optimizer) {}

  /// Without a schedule, the group follows the first.
  void add_group(const Schedule* schedule, std::int64_t step);
  void set(std::size_t group, Schedule schedule, std::int64_t step);
  double at(std::size_t group, std::int64_t step) const;

  /// Whether an entry of the optimizer's state is one of these, in any version.
  bool owns(const std::string& name) const;

  StateDict state_dict(std::int64_t step) const;
  void load(const StateDict& state, std::int64_t step, detail::Undo& undo);
  void load_version1(const StateDict& state, detail::Undo& undo);

 private:
  struct Source {
    Schedule schedule;
    std::int64_t since;  ///< The first step that it is for.
    PlateauClaim claim;
    double first_rate = 0;  ///< What it gave for that step when it was given in the options.
  };

  struct Group {
    std::optional<Source> given;     ///< In the options.
    std::optional<Source> set = {};  ///< By `set_learning_rate`.

    const std::optional<Source>& current() const { return set ? set : given; }
  };

  /// What has become of a group's rate since it was given.
  struct Snapshot;

  void require_group(std::size_t group) const;
  static std::vector<double> identity(const Group& group);
  static Snapshot snapshot(const Group& group, std::int64_t step);
  void load_group(std::size_t number, const StateDict& state, std::int64_t step, detail::Undo& undo);

  std::string_view optimizer_;
  std::vector<Group> groups_;
};

}  // namespace spool::optim
