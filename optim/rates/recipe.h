#pragma once

#include <span>
#include <vector>

#include "spool/optim/schedule.h"

namespace spool::optim {

/// The numbers from which a built-in schedule can be made again: its kind, and then its arguments. Checkpoints store
/// them.
struct Recipe {
  enum Kind : std::uint8_t {
    kFunction,  ///< Stands for a schedule that has no recipe.
    kConstant,
    kCosine,
    kExponential,
    kFactor,
    kPolynomial,
    kMultiStep,
    kWarmUp,
    kOneCycle,
  };

  /// Empty for a function of the user's, a `Plateau`, or a warm-up to either.
  static const std::vector<double>& of(const Schedule& schedule) { return schedule.recipe_; }

  static Schedule attach(Schedule schedule, std::vector<double> recipe) {
    schedule.recipe_ = std::move(recipe);
    return schedule;
  }

  /// Throws if the numbers are no recipe.
  static Schedule make(std::span<const double> recipe);
};

/// A number of steps that was stored among reals. Throws if it is none.
std::int64_t stored_count(double number);

}  // namespace spool::optim
