#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

std::unique_ptr<UpdateRule> adagrad_rule(const AdaGradOptions& options) {
  require_non_negative("AdaGrad", "lr_decay", options.lr_decay);
  require_non_negative("AdaGrad", "weight_decay", options.weight_decay);
  require_non_negative("AdaGrad", "initial_accumulator_value", options.initial_accumulator_value);
  require_non_negative("AdaGrad", "eps", options.eps);

  const auto coefficients = [decay = options.lr_decay](auto rate, auto update) {
    return std::vector{rate / (1 + (update - 1) * decay)};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value grad = element.decayed_grad(options.weight_decay);
    Value& total = element.state[0];
    total = total + square(grad);
    element.weight = element.weight -
                     element.coefficients[0] * grad / (sqrt(total + options.initial_accumulator_value) + options.eps);
  };
  return std::make_unique<UpdateRule>("AdaGrad", options, 1, coefficients, update);
}

}  // namespace

AdaGrad::AdaGrad(const std::vector<Tensor>& params, const AdaGradOptions& options)
    : Optimizer(params, options.lr, adagrad_rule(options)) {}

void AdaGrad::add_group(const std::vector<Tensor>& params, const AdaGradOptions& options) {
  add(params, options.lr, adagrad_rule(options));
}

}  // namespace spool::optim
