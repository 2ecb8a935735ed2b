#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

UpdateRule::Moments moments() { return {"sum_of_squares"}; }

std::unique_ptr<UpdateRule> adagrad_rule(const AdaGradOptions& options) {
  require_non_negative("AdaGrad", "lr_decay", options.lr_decay);
  require_non_negative("AdaGrad", "weight_decay", options.weight_decay);
  require_non_negative("AdaGrad", "initial_accumulator_value", options.initial_accumulator_value);
  require_non_negative("AdaGrad", "eps", options.eps);

  const auto coefficients = [decay = double{options.lr_decay}](auto rate, auto update) {
    return std::vector{rate / (1 + (update - 1) * decay)};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value grad = element.decayed_grad(options.weight_decay);
    Value& total = element.state[0];
    total = total + square(grad);
    const Value spread = sqrt(total + double{options.initial_accumulator_value}) + double{options.eps};
    element.weight = element.weight - element.coefficients[0] * grad / spread;
  };
  return std::make_unique<UpdateRule>("AdaGrad", options, moments(), coefficients, update);
}

}  // namespace

AdaGrad::AdaGrad(const std::vector<Tensor>& params, const AdaGradOptions& options)
    : Optimizer(params, options.lr, adagrad_rule(options)), options_(options) {}

void AdaGrad::add_group(const std::vector<Tensor>& params, const AdaGradOptions& options) {
  using Own = AdaGradOptions;
  const Own group =
      inherit(options, options_, &Own::lr_decay, &Own::weight_decay, &Own::initial_accumulator_value, &Own::eps);
  add(params, options.lr, adagrad_rule(group), moments());
}

}  // namespace spool::optim
