#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

std::unique_ptr<UpdateRule> sgd_rule(const SGDOptions& options) {
  require_non_negative("SGD", "momentum", options.momentum);
  require_non_negative("SGD", "dampening", options.dampening);
  require_non_negative("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD", "nesterov needs a momentum, and no dampening");
  }
  if (options.dampening != 0 && options.momentum == 0) fail("SGD", "dampening needs a momentum");

  // The first gradient enters the velocity undamped.
  const auto coefficients = [dampening = options.dampening](auto rate, auto update) {
    return std::vector{rate, 1 - dampening * (1 < update)};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value rate = element.coefficients[0];
    const Value admitted = element.coefficients[1];
    Value direction = element.decayed_grad(options.weight_decay);
    if (options.momentum != 0) {
      Value& velocity = element.state[0];
      velocity = options.momentum * velocity + (options.dampening == 0 ? direction : admitted * direction);
      direction = options.nesterov ? direction + options.momentum * velocity : velocity;
    }
    element.weight = element.weight - rate * direction;
  };

  return std::make_unique<UpdateRule>("SGD", options, options.momentum == 0 ? 0 : 1, coefficients, update);
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& params, const SGDOptions& options)
    : Optimizer(params, options.lr, sgd_rule(options)) {}

void SGD::add_group(const std::vector<Tensor>& params, const SGDOptions& options) {
  add(params, options.lr, sgd_rule(options));
}

}  // namespace spool::optim
