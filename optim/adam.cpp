#include <cmath>

#include "optim/update_rule.h"
#include "spool/optim/optimizer.h"

namespace spool::optim {
namespace {

std::unique_ptr<UpdateRule> adam_rule(const AdamOptions& options) {
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) fail("Adam", "betas must be from 0 to below 1, but one is {}", beta);
  }
  require_non_negative("Adam", "eps", options.eps);
  require_non_negative("Adam", "weight_decay", options.weight_decay);

  // Every form is `w = kept * w - step * m / (sqrt(v) + eps)`, with the bias corrections folded into the coefficients.
  const auto coefficients = [options](auto rate, auto update) {
    using std::pow, std::sqrt;
    const auto second_correction = sqrt(1 - pow(options.betas[1], update));
    const auto step = rate * second_correction / (1 - pow(options.betas[0], update));
    const bool nnvm = options.form == AdamForm::nnvm;
    return std::vector{step, options.eps * pow(second_correction, nnvm ? 0 : 1),
                       1 - (nnvm ? step : rate) * options.weight_decay};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value step = element.coefficients[0];
    const Value eps = element.coefficients[1];
    const Value kept = element.coefficients[2];
    Value& weight = element.weight;
    Value& mean = element.state[0];
    Value& mean_square = element.state[1];
    Value grad = element.grad;
    if (options.weight_decay != 0 && options.form == AdamForm::classic) grad = grad + options.weight_decay * weight;
    if (options.weight_decay != 0 && options.form != AdamForm::classic) weight = kept * weight;
    mean = options.betas[0] * mean + (1 - options.betas[0]) * grad;
    mean_square = options.betas[1] * mean_square + (1 - options.betas[1]) * square(grad);
    weight = weight - step * mean / (sqrt(mean_square) + eps);
  };
  const UpdateRule::Preparation preparation{options.rescale_grad, options.clip_norm, options.clip_value};
  return std::make_unique<UpdateRule>("Adam", preparation, 2, coefficients, update);
}

}  // namespace

Adam::Adam(const std::vector<Tensor>& params, const AdamOptions& options)
    : Optimizer(params, options.lr, adam_rule(options)) {}

}  // namespace spool::optim
