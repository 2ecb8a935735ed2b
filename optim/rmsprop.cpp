#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

std::unique_ptr<UpdateRule> rmsprop_rule(const RMSPropOptions& options) {
  if (!(options.alpha >= 0 && options.alpha <= 1))
    fail("RMSProp", "alpha must be from 0 to 1, but is {}", options.alpha);
  require_non_negative("RMSProp", "eps", options.eps);
  require_non_negative("RMSProp", "weight_decay", options.weight_decay);
  require_non_negative("RMSProp", "momentum", options.momentum);

  const auto coefficients = [](auto rate, auto /*update*/) { return std::vector{rate}; };
  const auto update = [&](UpdateRule::Element& element) {
    const Value grad = element.decayed_grad(options.weight_decay);
    const auto average = [&](Value& mean, Value value) {
      return mean = options.alpha * mean + (1 - options.alpha) * value;
    };
    Value spread = average(element.state[0], square(grad));
    // Rounding could make the variance negative.
    if (options.centered) spread = relu(spread - square(average(element.state[1], grad)));
    Value direction = grad / (sqrt(spread) + options.eps);
    if (options.momentum != 0) direction = element.state.back() = options.momentum * element.state.back() + direction;
    element.weight = element.weight - element.coefficients[0] * direction;
  };
  return std::make_unique<UpdateRule>("RMSProp", options, 1 + options.centered + (options.momentum != 0), coefficients,
                                      update);
}

}  // namespace

RMSProp::RMSProp(const std::vector<Tensor>& params, const RMSPropOptions& options)
    : Optimizer(params, options.lr, rmsprop_rule(options)) {}

void RMSProp::add_group(const std::vector<Tensor>& params, const RMSPropOptions& options) {
  add(params, options.lr, rmsprop_rule(options));
}

}  // namespace spool::optim
