#pragma once

#include <cstdint>

#include "spool/optim/optimizer.h"

#pragma GCC visibility push(default)
namespace spool::optim {

struct LossScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;  ///< How many good steps in a row make the scale grow.
};

/// Keeps small f16 gradients from vanishing, by running backward on a multiple of the loss. A step whose gradients
/// overflow changes no parameter, and lowers the scale. All of that happens on the device, so the host never waits.
class LossScaler {
 public:
  explicit LossScaler(const LossScalerOptions& options = {});

  /// In place of `optimizer.step(backward(loss))`. On many ranks, pass the scaler to `DataParallel::step`.
  void step(Optimizer& optimizer, const Tensor& loss, const GradientExchange& exchange = nullptr);

  /// The current factor, as an f32 tensor without axes.
  const Tensor& scale() const { return scale_; }

  StateDict state_dict() const { return {{"scale", scale_}, {"good_steps", good_steps_}}; }
  void load_state_dict(const StateDict& state);

 private:
  LossScalerOptions options_;
  Tensor scale_;
  Tensor good_steps_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
