#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace spool::optim {

/// A learning rate: a number, or any function of how many steps have been completed.
class Schedule {
 public:
  Schedule(double rate) : rate_at_([rate](std::int64_t) { return rate; }) {}

  template <class Function>
    requires(!std::same_as<Function, Schedule> && std::is_invocable_r_v<double, Function, std::int64_t>)
  Schedule(Function rate_at) : rate_at_(std::move(rate_at)) {}

  double operator()(std::int64_t step) const { return rate_at_(step); }

 private:
  std::function<double(std::int64_t)> rate_at_;
};

/// Half a cosine from `rate` down to `final_rate` over `steps`, and then that.
Schedule cosine(double rate, std::int64_t steps, double final_rate = 0);

/// `rate * gamma^step`.
Schedule exponential(double rate, double gamma);

/// `rate`, multiplied by `gamma` from each milestone on.
Schedule multi_step(double rate, std::vector<std::int64_t> milestones, double gamma = 0.1);

/// Rises in a line over `steps` to the first rate of `schedule`, which then starts.
Schedule warm_up(std::int64_t steps, Schedule schedule);

struct OneCycleOptions {
  double pct_start = 0.3;         ///< The share of the steps spent rising.
  double div_factor = 25;         ///< The peak over the first rate.
  double final_div_factor = 1e4;  ///< The first rate over the last.
};

/// Rises to `peak` and falls far below where it began, along cosines. Unlike PyTorch's, it leaves the momentum alone.
Schedule one_cycle(double peak, std::int64_t steps, const OneCycleOptions& options = {});

}  // namespace spool::optim
#pragma GCC visibility pop
