#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace spool::optim {

/// A learning rate: a number, or any function of how many steps have been completed.
class Schedule {
 public:
  Schedule(double rate);

  template <class Function>
    requires(!std::is_base_of_v<Schedule, Function> && std::is_invocable_r_v<double, Function, std::int64_t>)
  Schedule(Function rate_at) : rate_at_(std::move(rate_at)) {}

  /// `memory` is what the function depends on besides the step. It goes into the optimizer's checkpoints.
  Schedule(std::function<double(std::int64_t)> rate_at, std::shared_ptr<std::vector<double>> memory)
      : rate_at_(std::move(rate_at)), memory_(std::move(memory)) {}

  double operator()(std::int64_t step) const;
  const std::shared_ptr<std::vector<double>>& memory() const { return memory_; }

 private:
  friend struct Recipe;

  std::function<double(std::int64_t)> rate_at_;
  std::shared_ptr<std::vector<double>> memory_;
  std::vector<double> recipe_;
};

/// Half a cosine from `rate` down to `final_rate` over `steps`, and then that.
Schedule cosine(double rate, std::int64_t steps, double final_rate = 0);

/// `rate * gamma^step`.
Schedule exponential(double rate, double gamma);

/// `rate`, multiplied by `gamma` after every `period` steps.
Schedule factor(double rate, std::int64_t period, double gamma = 0.1);

/// From `rate` down to `final_rate` over `steps`, as `(1 - step / steps)^power`, and then that.
Schedule polynomial(double rate, std::int64_t steps, double power = 1, double final_rate = 0);

/// `rate`, multiplied by `gamma` from each milestone on.
Schedule multi_step(double rate, std::vector<std::int64_t> milestones, double gamma = 0.1);

/// Rises in a line over `steps` to the first rate of `schedule`, which then starts.
Schedule warm_up(std::int64_t steps, const Schedule& schedule);

struct OneCycleOptions {
  double pct_start = 0.3;         ///< The share of the steps spent rising.
  double div_factor = 25;         ///< The peak over the first rate.
  double final_div_factor = 1e4;  ///< The first rate over the last.
};

/// Rises to `peak` and falls far below where it began, along cosines. Unlike PyTorch's, it leaves the momentum alone.
Schedule one_cycle(double peak, std::int64_t steps, const OneCycleOptions& options = {});

struct PlateauOptions {
  bool maximize = false;  ///< A higher metric is better.
  double factor = 0.1;
  std::int64_t patience = 10;  ///< How many observations without progress are borne.
  double threshold = 1e-4;     ///< The least change, relative to the best so far, that is progress.
  std::int64_t cooldown = 0;   ///< How many observations are let pass after the rate has fallen.
  double min_lr = 0;
};

/// A learning rate that falls when a metric stops improving. Its copies, such as an optimizer's, all follow.
class Plateau : public Schedule {
 public:
  explicit Plateau(double rate, const PlateauOptions& options = {});

  /// Call with each validation result.
  void observe(double metric);

 private:
  double start_;
  PlateauOptions options_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
