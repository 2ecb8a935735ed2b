#include <cmath>

#include "optim/algorithms/lazy_rows.h"
#include "optim/update_rule.h"
#include "spool/optim/algorithms.h"

namespace spool::optim {
namespace {

UpdateRule::Moments moments_of(const AdamOptions& options) {
  UpdateRule::Moments moments{"mean", "mean_square"};
  if (options.amsgrad) moments.emplace_back("max_mean_square");
  return moments;
}

std::unique_ptr<UpdateRule> adam_rule(const AdamOptions& options, std::string_view name = "Adam") {
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) fail(name, "betas must be from 0 to below 1, but one is {}", beta);
  }
  require_non_negative(name, "eps", options.eps);
  require_non_negative(name, "weight_decay", options.weight_decay);

  // Every form is `w = kept * w - step * m / (sqrt(v) + eps)`, with the bias corrections folded into the coefficients.
  const auto coefficients = [options](auto rate, auto update) {
    using std::pow, std::sqrt;
    const auto second_correction = sqrt(1 - pow(options.betas[1], update));
    const auto step = rate * second_correction / (1 - pow(options.betas[0], update));
    const bool nnvm = options.form == AdamForm::nnvm;
    return std::vector{step, double{options.eps} * pow(second_correction, nnvm ? 0 : 1),
                       1 - (nnvm ? step : rate) * double{options.weight_decay}};
  };
  const auto update = [&](UpdateRule::Element& element) {
    const Value step = element.coefficients[0];
    const Value eps = element.coefficients[1];
    const Value kept = element.coefficients[2];
    Value& weight = element.weight;
    Value& mean = element.state[0];
    Value& mean_square = element.state[1];
    const Value grad = element.decayed_grad(options.form == AdamForm::classic ? double{options.weight_decay} : 0);
    if (options.weight_decay != 0 && options.form != AdamForm::classic) weight = kept * weight;
    mean = options.betas[0] * mean + (1 - options.betas[0]) * grad;
    mean_square = options.betas[1] * mean_square + (1 - options.betas[1]) * square(grad);
    if (options.amsgrad) element.state[2] = maximum(element.state[2], mean_square);
    weight = weight - step * mean / (sqrt(element.state.back()) + eps);
  };

  return std::make_unique<UpdateRule>(name, options, moments_of(options), coefficients, update);
}

AdamOptions as_adam(const AdamWOptions& options) {
  const auto& [lr, betas, eps, weight_decay, amsgrad, rescale_grad, clip_norm, clip_value, accumulate] = options;
  return {lr, betas, eps, weight_decay, amsgrad, AdamForm::decoupled, rescale_grad, clip_norm, clip_value, accumulate};
}

std::unique_ptr<UpdateRule> group_rule(const AdamOptions& group, const AdamOptions& whole) {
  using Own = AdamOptions;
  return adam_rule(inherit(group, whole, &Own::betas, &Own::eps, &Own::weight_decay, &Own::amsgrad, &Own::form));
}

// PyTorch's SparseAdam adds epsilon before it corrects the bias, as NNVM's Adam does.
std::unique_ptr<UpdateRule> sparse_rule(const SparseAdamOptions& options) {
  const auto& [lr, betas, eps, rescale_grad, clip_norm, clip_value, accumulate] = options;
  const AdamOptions same{lr, betas, eps, 0.0, false, AdamForm::nnvm, rescale_grad, clip_norm, clip_value, accumulate};
  return std::make_unique<LazyRule>(std::move(*adam_rule(same, "SparseAdam")));
}

}  // namespace

Adam::Adam(const std::vector<Tensor>& params, const AdamOptions& options)
    : Optimizer(params, options.lr, adam_rule(options)), options_(options) {}

void Adam::add_group(const std::vector<Tensor>& params, const AdamOptions& options) {
  add(params, options.lr, group_rule(options, options_), moments_of(options));
}

AdamW::AdamW(const std::vector<Tensor>& params, const AdamWOptions& options)
    : Optimizer(params, options.lr, adam_rule(as_adam(options))), options_(options) {}

void AdamW::add_group(const std::vector<Tensor>& params, const AdamWOptions& options) {
  add(params, options.lr, group_rule(as_adam(options), as_adam(options_)), moments_of(as_adam(options)));
}

SparseAdam::SparseAdam(const std::vector<Tensor>& params, const SparseAdamOptions& options)
    : Optimizer(params, options.lr, sparse_rule(options)), options_(options) {}

void SparseAdam::add_group(const std::vector<Tensor>& params, const SparseAdamOptions& options) {
  using Own = SparseAdamOptions;
  add(params, options.lr, sparse_rule(inherit(options, options_, &Own::betas, &Own::eps)), moments_of({}));
}

}  // namespace spool::optim
