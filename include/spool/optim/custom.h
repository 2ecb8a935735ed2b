#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spool/optim/optimizer.h"
#include "spool/optim/option.h"

#pragma GCC visibility push(default)
namespace spool::optim {

/// One parameter's update. A rule changes the weight and the moments, by assigning to them or in place. These and the
/// gradient have the parameter's shape, and are f32 for a 16-bit one.
struct Update {
  Tensor weight;
  std::vector<Tensor> moments;  ///< In the order of their names. They start as zeros.
  Tensor grad;                  ///< Averaged, rescaled and clipped, as the options ask.
  Tensor lr;                    ///< f64 without axes, as is the step.
  Tensor step;                  ///< The number of this update, counted from 1.
};

struct Algorithm {
  std::string name;                       ///< For errors and checkpoints.
  std::vector<std::string> moments = {};  ///< The names of the tensors that are kept for each parameter.
  std::function<void(Update&)> update;    ///< It may use any op. They are compiled, and record no gradients.
};

struct CustomOptions {
  Option<Schedule> lr = Default(1e-3);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

/// An optimizer with an algorithm of your own, and all else that `Optimizer` has: schedules, groups, clipping,
/// accumulation, loss scaling, 16-bit parameters and checkpoints.
class CustomOptimizer : public Optimizer {
 public:
  /// Throws if a name is empty, has a dot in it or is taken, or if there is no rule.
  CustomOptimizer(const std::vector<Tensor>& params, const Algorithm& algorithm, const CustomOptions& options = {});

  /// The group may have a rule of its own, such as one without weight decay, for the same moments.
  void add_group(const std::vector<Tensor>& params, const CustomOptions& options,
                 const std::function<void(Update&)>& update = nullptr);

 private:
  Algorithm algorithm_;
  CustomOptions options_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
