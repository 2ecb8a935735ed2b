#include "spool/optim/loss_scaler.h"

#include <limits>

#include "optim/lasting_state.h"
#include "spool/ops/creation.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/state/state_match.h"

namespace spool::optim {

LossScaler::LossScaler(const LossScalerOptions& options)
    : options_(options), scale_(full({}, options.init_scale)), good_steps_(zeros({})) {
  const auto& [scale, growth, backoff, interval] = options;
  if (!(scale > 0 && growth >= 1 && backoff > 0 && backoff < 1 && interval > 0 && interval <= 1 << 24)) {
    fail("LossScaler",
         "needs init_scale > 0, growth_factor >= 1, 0 < backoff_factor < 1 and 0 < growth_interval <= 2^24, "
         "but got {}, {}, {} and {}",
         scale, growth, backoff, interval);
  }
}

void LossScaler::load_state_dict(const StateDict& state) { copy_state("LossScaler", state_dict(), state); }

void LossScaler::step(Optimizer& optimizer, const Tensor& loss, const GradientExchange& exchange) {
  for (Tensor* state : {&scale_, &good_steps_}) convert_state(*state, loss.device(), state->dtype());
  const Tensor outcome = optimizer.step_scaled(loss, scale_, exchange);
  if (!outcome.defined()) return;
  const Tensor finite = outcome.to(loss.device());
  const auto adjust = [](Value scale, Value good_steps, Value is_finite, Value growth, Value backoff, Value interval) {
    const Value run = where(is_finite, good_steps + 1, 0);
    const Value grown = minimum(scale * growth, std::numeric_limits<float>::max());
    const Value lowered = maximum(scale * backoff, std::numeric_limits<float>::min());
    return std::array{where(is_finite, where(run < interval, scale, grown), lowered), where(run < interval, run, 0)};
  };
  const OriginScope origin("loss_scaler");
  update_in_place(program_of<6>(adjust),
                  std::array{scale_, good_steps_, finite, Operand(options_.growth_factor).tensor(),
                             Operand(options_.backoff_factor).tensor(), Operand(options_.growth_interval).tensor()});
}

}  // namespace spool::optim
