#include "optim/rates/rates.h"

#include "optim/rates/recipe.h"
#include "optim/update_rule.h"

namespace spool::optim {
namespace {

/// Whether nothing is known of what it depends on.
bool is_opaque(const Schedule& schedule) { return Recipe::of(schedule).empty() && !schedule.memory(); }

}  // namespace

void Rates::add_group(const Schedule* schedule, int64_t step) {
  if (schedule == nullptr) return groups_.push_back({});
  std::vector<Memory> reads;
  double rate = 0;
  find_reads(reads, [&] { rate = (*schedule)(step); });
  require_non_negative(optimizer_, "the learning rate", rate);
  groups_.push_back({Source{*schedule, step, PlateauClaim(reads, is_opaque(*schedule)), rate}});
}

void Rates::set(std::size_t group, Schedule schedule, int64_t step) {
  require_group(group);
  groups_[group].set.reset();  // That frees its plateaus for the new one.
  const PlateauClaim claim({schedule.memory()}, is_opaque(schedule));
  groups_[group].set = Source{std::move(schedule), step, claim};
}

double Rates::at(std::size_t group, int64_t step) const {
  require_group(group);
  const double rate = groups_[groups_[group].current() ? group : 0].current()->schedule(step);
  require_non_negative(optimizer_, "the learning rate", rate);
  return rate;
}

void Rates::require_group(std::size_t group) const {
  if (group >= groups_.size()) fail(optimizer_, "there is no group {}", group);
}

}  // namespace spool::optim
