#include "spool/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "src/core/error.h"

namespace spool::optim {
namespace {

using std::int64_t;

/// Half a cosine from `start` to `end`, at `position` of `length`. It stays at `end` afterwards.
double ease(double start, double end, double position, double length) {
  if (position >= length) return end;
  return end + (start - end) * (1 + std::cos(std::numbers::pi * position / length)) / 2;
}

double step_count(std::string_view schedule, int64_t steps) {
  if (steps < 1) fail(schedule, "the number of steps must be positive, but is {}", steps);
  return static_cast<double>(steps);
}

}  // namespace

Schedule cosine(double rate, int64_t steps, double final_rate) {
  const double length = step_count("cosine", steps);
  return [=](int64_t step) { return ease(rate, final_rate, static_cast<double>(step), length); };
}

Schedule exponential(double rate, double gamma) {
  return [=](int64_t step) { return rate * std::pow(gamma, step); };
}

Schedule multi_step(double rate, std::vector<int64_t> milestones, double gamma) {
  return [=, milestones = std::move(milestones)](int64_t step) {
    return rate *
           std::pow(gamma, std::ranges::count_if(milestones, [&](int64_t milestone) { return milestone <= step; }));
  };
}

Schedule warm_up(int64_t steps, Schedule schedule) {
  if (steps < 0) fail("warm_up", "the number of steps cannot be negative, but is {}", steps);
  return [=, schedule = std::move(schedule)](int64_t step) {
    if (step >= steps) return schedule(step - steps);
    return schedule(0) * static_cast<double>(step + 1) / static_cast<double>(steps + 1);
  };
}

Schedule one_cycle(double peak, int64_t steps, const OneCycleOptions& options) {
  if (!(options.pct_start >= 0 && options.pct_start <= 1 && options.div_factor > 0 && options.final_div_factor > 0)) {
    fail("one_cycle", "pct_start {} must be from 0 to 1, and div_factor {} and final_div_factor {} positive",
         options.pct_start, options.div_factor, options.final_div_factor);
  }
  const double last_step = step_count("one_cycle", steps) - 1;
  const double peak_step = options.pct_start * (last_step + 1) - 1;
  const double first_rate = peak / options.div_factor;
  return [=](int64_t step) {
    const auto position = static_cast<double>(step);
    if (position <= peak_step) return ease(first_rate, peak, position, peak_step);
    return ease(peak, first_rate / options.final_div_factor, position - peak_step, last_step - peak_step);
  };
}

}  // namespace spool::optim
