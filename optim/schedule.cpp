#include "spool/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>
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

enum PlateauMemory : std::uint8_t { kRate, kBest, kWaited, kCooling };

Schedule remembered_rate(double rate, double worst) {
  const auto memory = std::make_shared<std::vector<double>>(std::vector{rate, worst, 0.0, 0.0});
  return {[memory](int64_t) { return (*memory)[kRate]; }, memory};
}

}  // namespace

Schedule cosine(double rate, int64_t steps, double final_rate) {
  const double length = step_count("cosine", steps);
  return [=](int64_t step) { return ease(rate, final_rate, static_cast<double>(step), length); };
}

Schedule exponential(double rate, double gamma) {
  return [=](int64_t step) { return rate * std::pow(gamma, step); };
}

Schedule factor(double rate, int64_t period, double gamma) {
  const double length = step_count("factor", period);
  return [=](int64_t step) { return rate * std::pow(gamma, std::floor(static_cast<double>(step) / length)); };
}

Schedule polynomial(double rate, int64_t steps, double power, double final_rate) {
  const double length = step_count("polynomial", steps);
  return [=](int64_t step) {
    return final_rate + (rate - final_rate) * std::pow(std::max(1 - static_cast<double>(step) / length, 0.0), power);
  };
}

Schedule multi_step(double rate, std::vector<int64_t> milestones, double gamma) {
  return [=, milestones = std::move(milestones)](int64_t step) {
    return rate *
           std::pow(gamma, std::ranges::count_if(milestones, [&](int64_t milestone) { return milestone <= step; }));
  };
}

Schedule warm_up(int64_t steps, const Schedule& schedule) {
  if (steps < 0) fail("warm_up", "the number of steps cannot be negative, but is {}", steps);
  const auto rate_at = [=](int64_t step) {
    if (step >= steps) return schedule(step - steps);
    return schedule(0) * static_cast<double>(step + 1) / static_cast<double>(steps + 1);
  };
  return {rate_at, schedule.memory()};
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

Plateau::Plateau(double rate, const PlateauOptions& options)
    : Schedule(remembered_rate(rate, std::numeric_limits<double>::max())), options_(options) {
  if (!(options.factor > 0 && options.factor < 1 && options.patience >= 0 && options.cooldown >= 0 &&
        options.threshold >= 0)) {
    fail("Plateau", "the factor {} must be between 0 and 1, and patience, cooldown and threshold not negative",
         options.factor);
  }
}

void Plateau::observe(double metric) {
  std::vector<double>& state = *memory();
  const double cost = options_.maximize ? -metric : metric;
  const bool improves = cost < state[kBest] - std::abs(state[kBest]) * options_.threshold;
  if (improves) state[kBest] = cost;
  state[kWaited] = improves || state[kCooling] > 0 ? 0 : state[kWaited] + 1;
  state[kCooling] = std::max(state[kCooling] - 1, 0.0);
  if (state[kWaited] <= static_cast<double>(options_.patience)) return;
  state[kRate] = std::min(state[kRate], std::max(state[kRate] * options_.factor, options_.min_lr));
  state[kWaited] = 0;
  state[kCooling] = static_cast<double>(options_.cooldown);
}

}  // namespace spool::optim
