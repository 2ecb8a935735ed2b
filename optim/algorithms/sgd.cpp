#include <tuple>

#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

UpdateRule::Moments moments_of(const SGDOptions& options) {
  return options.momentum == 0 ? UpdateRule::Moments() : UpdateRule::Moments{"velocity"};
}

std::unique_ptr<UpdateRule> sgd_rule(const SGDOptions& options) {
  require_non_negative("SGD", "momentum", options.momentum);
  require_non_negative("SGD", "dampening", options.dampening);
  require_non_negative("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD", "nesterov needs a momentum, and no dampening");
  }
  if (options.dampening != 0 && options.momentum == 0) fail("SGD", "dampening needs a momentum");

  // The first gradient enters the velocity undamped.
  const auto coefficients = [dampening = double{options.dampening}](auto rate, auto update) {
    return std::vector{rate, 1 - dampening * (1 < update)};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value rate = element.coefficients[0];
    const Value admitted = element.coefficients[1];
    Value direction = element.decayed_grad(options.weight_decay);
    if (const double momentum = options.momentum; momentum != 0) {
      Value& velocity = element.state[0];
      velocity = momentum * velocity + (options.dampening == 0 ? direction : admitted * direction);
      direction = options.nesterov ? direction + momentum * velocity : velocity;
    }
    element.weight = element.weight - rate * direction;
  };

  return std::make_unique<UpdateRule>("SGD", options, moments_of(options), coefficients, update);
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& params, const SGDOptions& options)
    : Optimizer(params, options.lr, sgd_rule(options)), options_(options) {}

void SGD::add_group(const std::vector<Tensor>& params, const SGDOptions& options) {
  using Own = SGDOptions;
  Own group = inherit(options, options_, &Own::momentum, &Own::dampening, &Own::weight_decay, &Own::nesterov);
  // A group that turns the momentum off does not inherit what only modifies it.
  if (group.momentum == 0) std::tie(group.dampening, group.nesterov) = std::tie(options.dampening, options.nesterov);
  add(params, options.lr, sgd_rule(group), moments_of(options));
}

}  // namespace spool::optim
