#include <algorithm>
#include <map>
#include <tuple>

#include "optim/rates/rates.h"
#include "optim/rates/recipe.h"
#include "spool/ops/creation.h"
#include "src/base/error.h"
#include "src/state/state_match.h"

// The program gives a resumed optimizer its schedules again, so the state has only what tells whether they are the same
// ones, and what has happened to them since. Each group has these lists of reals:
// - given: the recipe of the options' schedule, or else kFunction, its first step and its rate then. Empty if the group
//   follows the first.
// - set: the step of the last `set_learning_rate`, and the recipe of its schedule or else kFunction. Empty without one.
// - samples: if the schedule in use has no recipe, its rates for its first step and for the last update.
// - memory0, memory1, ...: the memories that those two rates come from.
// - unread0, unread1, ...: the other plateaus that it answers for, if any of them has observed a metric.

namespace spool::optim {
namespace {

using Numbers = std::vector<double>;

/// Takes the entries of one group.
class Stored {
 public:
  Stored(const StateDict& state, const std::string& prefix) {
    for (const auto& [name, tensor] : state) {
      if (name.starts_with(prefix)) lists_[name.substr(prefix.size())] = tensor.to_vector<double>();
    }
  }

  bool exists() const { return lists_.contains("given"); }
  Numbers operator[](const std::string& name) const { return lists_.contains(name) ? lists_.at(name) : Numbers(); }

  std::vector<Numbers> series(std::string_view stem) const {
    std::vector<Numbers> all;
    for (auto next = lists_.end(); (next = lists_.find(fmt::format("{}{}", stem, all.size()))) != lists_.end();)
      all.push_back(next->second);
    return all;
  }

 private:
  std::map<std::string, Numbers> lists_;
};

std::string prefix_of(std::string_view optimizer, std::size_t group) {
  return fmt::format("{}.rate{}.", optimizer, group);
}

bool is_function(const Numbers& given) { return given.size() == 3 && given[0] == double{Recipe::kFunction}; }

/// Two functions can be told apart only by their rates for one step.
bool are_other_schedules(const Numbers& first, const Numbers& second) {
  return first != second && !(is_function(first) && is_function(second) && first[1] != second[1]);
}

void overwrite(const Memory& memory, Numbers values, detail::Undo& undo) {
  undo.emplace_back([memory, old = *memory] { *memory = old; });
  *memory = std::move(values);
}

/// Returns false, and changes nothing, if they do not fit.
bool restore(const std::vector<Memory>& memories, const std::vector<Numbers>& stored, detail::Undo& undo) {
  const auto fits = [](const Memory& memory, const Numbers& values) { return memory->size() == values.size(); };
  if (!std::ranges::equal(memories, stored, fits)) return false;
  for (std::size_t index = 0; index < stored.size(); ++index) overwrite(memories[index], stored[index], undo);
  return true;
}

}  // namespace

struct Rates::Snapshot {
  Numbers set = {};
  Numbers samples = {};
  std::vector<Memory> memories = {};
  PlateauClaim::Plateaus unread = {};
};

Numbers Rates::identity(const Group& group) {
  if (!group.given) return {};
  if (const Numbers& recipe = Recipe::of(group.given->schedule); !recipe.empty()) return recipe;
  return {Recipe::kFunction, static_cast<double>(group.given->since), group.given->first_rate};
}

// A function is called only for steps that an update has or would have called it for, since it may index a table.
Rates::Snapshot Rates::snapshot(const Group& group, int64_t step) {
  Snapshot now;
  if (group.given && group.given->schedule.memory()) now.memories.push_back(group.given->schedule.memory());
  if (const std::optional<Source>& set = group.set) {
    now.set = Recipe::of(set->schedule);
    if (now.set.empty()) now.set = {Recipe::kFunction};
    now.set.insert(now.set.begin(), static_cast<double>(set->since));
  }
  if (const std::optional<Source>& current = group.current(); current && Recipe::of(current->schedule).empty()) {
    find_reads(now.memories, [&] {
      now.samples = {current->schedule(current->since), current->schedule(std::max(current->since, step - 1))};
    });
    now.unread = current->claim.except(now.memories);
  }
  return now;
}

bool Rates::owns(const std::string& name) const {
  return name.starts_with(fmt::format("{}.rate", optimizer_)) ||
         name.starts_with(fmt::format("{}.schedule", optimizer_));
}

StateDict Rates::state_dict(int64_t step) const {
  StateDict state;
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const Snapshot now = snapshot(groups_[number], step);
    const auto put = [&](const std::string& name, const Numbers& values) {
      state.push_back({prefix_of(optimizer_, number) + name, tensor(values)});
    };
    put("given", identity(groups_[number]));
    put("set", now.set);
    put("samples", now.samples);
    for (int index = 0; const Memory& memory : now.memories) put(fmt::format("memory{}", index++), *memory);
    if (!now.unread.have_changed) continue;
    for (int index = 0; const Memory& memory : now.unread.memories) put(fmt::format("unread{}", index++), *memory);
  }
  return state;
}

void Rates::load(const StateDict& state, int64_t step, detail::Undo& undo) {
  if (Stored(state, prefix_of(optimizer_, groups_.size())).exists())
    fail(optimizer_, "it was saved with more than its {} groups; call add_group before loading", groups_.size());
  undo.emplace_back([this, old = groups_] { groups_ = old; });
  for (std::size_t number = 0; number < groups_.size(); ++number) load_group(number, state, step, undo);
}

void Rates::load_group(std::size_t number, const StateDict& state, int64_t step, detail::Undo& undo) {
  const Stored stored(state, prefix_of(optimizer_, number));
  if (!stored.exists()) return;
  Group& group = groups_[number];
  const auto refuse = [&](std::string_view cause, std::string_view remedy) {
    fail(optimizer_, "the learning rate of group {} cannot come back: {}; {}, or give the optimizer another .lr",
         number, cause, remedy);
  };
  const Numbers given = stored["given"];
  const Numbers set = stored["set"];
  const Numbers samples = stored["samples"];

  // A rate that is set before the first update is as much a choice for this run as another `.lr` is, unless the saved
  // run set one later.
  const bool is_set_up = group.set && group.set->since == 0 && step > 0 && (set.empty() || set[0] == 0);
  const bool is_new_choice = is_set_up || are_other_schedules(given, identity(group));
  const bool was_set_to_function = set.size() == 2 && set[1] == double{Recipe::kFunction};
  if (!is_new_choice) {
    if (set.empty()) {
      group.set.reset();
    } else if (!was_set_to_function) {
      this->set(number, Recipe::make(std::span(set).subspan(1)), stored_count(set[0]));
    } else if (group.set) {
      group.set->since = stored_count(set[0]);
    } else {
      refuse("set_learning_rate had made it a lambda or a Plateau", "set the same before loading");
    }
    if (is_function(given))
      std::tie(group.given->since, group.given->first_rate) = std::pair(stored_count(given[1]), given[2]);
  }

  const Snapshot own = snapshot(group, step);
  const std::vector<Numbers> unread = stored.series("unread");
  const bool are_restored = restore(own.memories, stored.series("memory"), undo) &&
                            (unread.empty() || restore(own.unread.memories, unread, undo));
  if (is_new_choice) return;
  if (!are_restored) refuse("it was saved with other Plateaus or memories", "make the same ones before the optimizer");
  if (samples.empty()) return;

  const Numbers resumed = snapshot(group, step).samples;
  if (was_set_to_function && resumed != samples)
    refuse("set_learning_rate had given it a schedule with other rates than it has now", "set the same before loading");
  // Other rates alone may be meant, as for a longer run. But this function had changed its rate for one and the same
  // step, and has forgotten that.
  if (set.empty() && is_function(given) && samples[0] != given[2] && resumed[0] == given[2]) {
    refuse("its lambda depends on a variable that had changed",
           "make that variable a part of the checkpoint or restore it before loading");
  }
}

void Rates::load_version1(const StateDict& state, detail::Undo& undo) {
  constexpr std::size_t kPlateauSize = 4;  // Version 1 lacks the first rate, which comes last.
  StateDict expected;
  std::vector<Memory> memories;
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const std::optional<Source>& current = groups_[number].current();
    if (!current || !current->schedule.memory()) continue;
    const Memory& memory = memories.emplace_back(current->schedule.memory());
    expected.push_back({fmt::format("{}.schedule{}", optimizer_, number),
                        tensor(Numbers(is_plateau(memory) ? kPlateauSize : memory->size()))});
  }
  for (std::size_t index = 0; const Tensor& stored : match_state(optimizer_, expected, state)) {
    const Memory& memory = memories[index++];
    Numbers values = *memory;
    std::ranges::copy(stored.to_vector<double>(), values.begin());
    overwrite(memory, values, undo);
  }
}

}  // namespace spool::optim
