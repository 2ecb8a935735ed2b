#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

UpdateRule::Moments moments_of(const RMSPropOptions& options) {
  UpdateRule::Moments moments{"mean_square"};
  if (options.centered) moments.emplace_back("mean");
  if (options.momentum != 0) moments.emplace_back("velocity");
  return moments;
}

std::unique_ptr<UpdateRule> rmsprop_rule(const RMSPropOptions& options) {
  const double alpha = options.alpha;
  const double eps = options.eps;
  const double momentum = options.momentum;
  if (!(alpha >= 0 && alpha <= 1)) fail("RMSProp", "alpha must be from 0 to 1, but is {}", alpha);
  require_non_negative("RMSProp", "eps", eps);
  require_non_negative("RMSProp", "weight_decay", options.weight_decay);
  require_non_negative("RMSProp", "momentum", momentum);

  const auto coefficients = [](auto rate, auto /*update*/) { return std::vector{rate}; };
  const auto update = [&](UpdateRule::Element& element) {
    const Value grad = element.decayed_grad(options.weight_decay);
    const auto average = [&](Value& mean, Value value) { return mean = alpha * mean + (1 - alpha) * value; };
    Value spread = average(element.state[0], square(grad));
    // Rounding could make the variance negative.
    if (options.centered) spread = relu(spread - square(average(element.state[1], grad)));
    Value direction = grad / (sqrt(spread) + eps);
    if (momentum != 0) direction = element.state.back() = momentum * element.state.back() + direction;
    element.weight = element.weight - element.coefficients[0] * direction;
  };
  return std::make_unique<UpdateRule>("RMSProp", options, moments_of(options), coefficients, update);
}

}  // namespace

RMSProp::RMSProp(const std::vector<Tensor>& params, const RMSPropOptions& options)
    : Optimizer(params, options.lr, rmsprop_rule(options)), options_(options) {}

void RMSProp::add_group(const std::vector<Tensor>& params, const RMSPropOptions& options) {
  using Own = RMSPropOptions;
  const Own group =
      inherit(options, options_, &Own::alpha, &Own::eps, &Own::weight_decay, &Own::momentum, &Own::centered);
  add(params, options.lr, rmsprop_rule(group), moments_of(options));
}

}  // namespace spool::optim
