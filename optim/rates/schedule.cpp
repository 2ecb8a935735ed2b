#include "spool/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "optim/rates/recipe.h"
#include "optim/rates/schedule_memory.h"
#include "src/base/error.h"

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

/// `kStart` is the rate that the plateau which wrote the memory started with.
enum PlateauMemory : std::uint8_t { kRate, kBest, kWaited, kCooling, kStart };

/// A plateau that resumes from one with another first rate falls as far below its own.
double plateau_rate(const std::vector<double>& memory, double start, double min_lr) {
  if (memory[kStart] == start) return memory[kRate];
  const double share = memory[kStart] > 0 ? memory[kRate] / memory[kStart] : 1;
  return std::max(start * share, std::min(start, min_lr));
}

Schedule remembered_rate(double rate, double min_lr) {
  const auto memory =
      std::make_shared<std::vector<double>>(std::vector{rate, std::numeric_limits<double>::max(), 0.0, 0.0, rate});
  register_plateau(memory);
  return {[=](int64_t) { return plateau_rate(*memory, rate, min_lr); }, memory};
}

}  // namespace

Schedule::Schedule(double rate) : rate_at_([rate](int64_t) { return rate; }), recipe_{Recipe::kConstant, rate} {}

double Schedule::operator()(int64_t step) const {
  if (memory_) note_read(memory_);
  return rate_at_(step);
}

Schedule cosine(double rate, int64_t steps, double final_rate) {
  const double length = step_count("cosine", steps);
  const auto rate_at = [=](int64_t step) { return ease(rate, final_rate, static_cast<double>(step), length); };
  return Recipe::attach(rate_at, {Recipe::kCosine, rate, length, final_rate});
}

Schedule exponential(double rate, double gamma) {
  const auto rate_at = [=](int64_t step) { return rate * std::pow(gamma, step); };
  return Recipe::attach(rate_at, {Recipe::kExponential, rate, gamma});
}

Schedule factor(double rate, int64_t period, double gamma) {
  const double length = step_count("factor", period);
  const auto rate_at = [=](int64_t step) {
    return rate * std::pow(gamma, std::floor(static_cast<double>(step) / length));
  };
  return Recipe::attach(rate_at, {Recipe::kFactor, rate, length, gamma});
}

Schedule polynomial(double rate, int64_t steps, double power, double final_rate) {
  const double length = step_count("polynomial", steps);
  const auto rate_at = [=](int64_t step) {
    return final_rate + (rate - final_rate) * std::pow(std::max(1 - static_cast<double>(step) / length, 0.0), power);
  };
  return Recipe::attach(rate_at, {Recipe::kPolynomial, rate, length, power, final_rate});
}

Schedule multi_step(double rate, std::vector<int64_t> milestones, double gamma) {
  std::vector<double> recipe{Recipe::kMultiStep, rate, gamma};
  recipe.insert(recipe.end(), milestones.begin(), milestones.end());
  const auto rate_at = [=, milestones = std::move(milestones)](int64_t step) {
    return rate *
           std::pow(gamma, std::ranges::count_if(milestones, [&](int64_t milestone) { return milestone <= step; }));
  };
  return Recipe::attach(rate_at, std::move(recipe));
}

Schedule warm_up(int64_t steps, const Schedule& schedule) {
  if (steps < 0) fail("warm_up", "the number of steps cannot be negative, but is {}", steps);
  const auto rate_at = [=](int64_t step) {
    if (step >= steps) return schedule(step - steps);
    return schedule(0) * static_cast<double>(step + 1) / static_cast<double>(steps + 1);
  };
  std::vector<double> recipe = Recipe::of(schedule);
  if (!recipe.empty()) recipe.insert(recipe.begin(), {Recipe::kWarmUp, static_cast<double>(steps)});
  return Recipe::attach({rate_at, schedule.memory()}, std::move(recipe));
}

Schedule one_cycle(double peak, int64_t steps, const OneCycleOptions& options) {
  if (!(options.pct_start >= 0 && options.pct_start <= 1 && options.div_factor > 0 && options.final_div_factor > 0)) {
    fail("one_cycle", "pct_start {} must be from 0 to 1, and div_factor {} and final_div_factor {} positive",
         options.pct_start, options.div_factor, options.final_div_factor);
  }
  const double last_step = step_count("one_cycle", steps) - 1;
  const double peak_step = options.pct_start * (last_step + 1) - 1;
  const double first_rate = peak / options.div_factor;
  const auto rate_at = [=](int64_t step) {
    const auto position = static_cast<double>(step);
    if (position <= peak_step) return ease(first_rate, peak, position, peak_step);
    return ease(peak, first_rate / options.final_div_factor, position - peak_step, last_step - peak_step);
  };
  return Recipe::attach(rate_at, {Recipe::kOneCycle, peak, last_step + 1, options.pct_start, options.div_factor,
                                  options.final_div_factor});
}

Plateau::Plateau(double rate, const PlateauOptions& options)
    : Schedule(remembered_rate(rate, options.min_lr)), start_(rate), options_(options) {
  if (!(options.factor > 0 && options.factor < 1 && options.patience >= 0 && options.cooldown >= 0 &&
        options.threshold >= 0)) {
    fail("Plateau", "the factor {} must be between 0 and 1, and patience, cooldown and threshold not negative",
         options.factor);
  }
}

void Plateau::observe(double metric) {
  std::vector<double>& state = *memory();
  state[kRate] = plateau_rate(state, start_, options_.min_lr);
  state[kStart] = start_;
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
