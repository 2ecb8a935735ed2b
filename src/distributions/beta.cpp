#include <cmath>
#include <limits>
#include <tuple>

#include "spool/ops/activation.h"
#include "spool/ops/creation.h"
#include "src/distributions/arguments.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/random/distributions.h"

// With large concentrations, the terms of these formulas cancel, so they are computed in f64.

namespace spool::distributions {
namespace {

Tensor wide(const Tensor& x) { return x.to(DType::f64); }
Tensor log_beta(const Tensor& alpha, const Tensor& beta) { return lgamma(alpha) + lgamma(beta) - lgamma(alpha + beta); }

/// The distances from 0 and from 1 of the nearest normal numbers of a dtype.
std::pair<double, double> margins_of(DType dtype) {
  if (dtype == DType::f64) return {0x1p-1022, 0x1p-53};
  if (dtype == DType::f16) return {0x1p-14, 0x1p-11};
  return {0x1p-126, dtype == DType::f32 ? 0x1p-24 : 0x1p-8};
}

/// How fast the logit of a draw moves with `alpha`, if its quantile stays the same.
///
/// The logit z has the density q(z) = sigmoid(z)^alpha sigmoid(-z)^beta / B, whose logarithm has the derivative
/// s(z) = log sigmoid(z) - digamma(alpha) + digamma(alpha + beta) for alpha. The speed is the integral of
/// s(v) q(v) / q(z) over all v above z, or minus that over all v below. This takes the side away from the mode, where q
/// only falls. Substituting t = exp(u - exp(-u)) for the distance makes the trapezoid rule converge quickly.
Tensor logit_speed(const Tensor& logit, const Tensor& alpha, const Tensor& beta) {
  constexpr int kPoints = 89;
  constexpr double kFirst = -3;
  constexpr double kSpacing = 0.125;
  const Tensor x = sigmoid(logit);
  const Tensor rest = sigmoid(-logit);
  const Tensor slope = alpha * rest - beta * x;
  const Tensor reach = where(slope > 0, -1, 1) / (abs(slope) + sqrt((alpha + beta) * x * rest));
  const Tensor log_x = logsigmoid(logit);
  const Tensor mean_log = digamma(alpha) - digamma(alpha + beta);
  const auto add_point = [](auto total, auto z, auto unit, auto a, auto b, auto here, auto centre, auto t, auto width) {
    const auto v = z + unit * t;
    const auto there = minimum(v, 0) - log1p(exp(-abs(v)));
    return total + width * (there - centre) * exp((a + b) * (there - here) - b * unit * t);
  };
  Tensor total = zeros_like(logit);
  for (int point = 0; point < kPoints; ++point) {
    const double u = kFirst + kSpacing * point;
    const double t = std::exp(u - std::exp(-u));
    total = fuse(add_point, total, logit, reach, alpha, beta, log_x, mean_log, t, kSpacing * t * (1 + std::exp(-u)));
  }
  return total * reach;
}

}  // namespace

Beta::Beta(const Operand& concentration1, const Operand& concentration0, const DistributionOptions& options) {
  std::tie(alpha_, beta_) = std::tuple_cat(broadcast_parameters("Beta", concentration1, concentration0));
  validate("Beta", options, "the concentrations must be positive and finite",
           [&] { return (minimum(alpha_, beta_) > 0) & isfinite(maximum(alpha_, beta_)); });
}

Tensor Beta::rsample(const Shape& shape) const {
  const Tensor alpha = wide(detach(alpha_));
  const Tensor beta = wide(detach(beta_));
  const Tensor first = log_gamma_draws(alpha, extended_shape(shape), alpha.device());
  const Tensor drawn = first - log_gamma_draws(beta, extended_shape(shape), alpha.device());
  // These terms are zero, and have the derivatives of the draw.
  Tensor logit = drawn;
  if (needs_history({&alpha_, 1})) logit = logit + (wide(alpha_) - alpha) * logit_speed(drawn, alpha, beta);
  if (needs_history({&beta_, 1})) logit = logit - (wide(beta_) - beta) * logit_speed(-drawn, beta, alpha);
  const auto [above_zero, below_one] = margins_of(alpha_.dtype());
  return clamp(sigmoid(logit), above_zero, 1 - below_one).to(alpha_.dtype());
}

Tensor Beta::log_prob(const Tensor& value) const {
  const Tensor is_outside = (value < 0) | (value > 1);
  const Tensor x = where(is_outside, 0.5, wide(value));
  const Tensor alpha = wide(alpha_);
  const Tensor beta = wide(beta_);
  const Tensor density = xlogy(alpha - 1, x) + xlogy(beta - 1, 1 - x) - log_beta(alpha, beta);
  return where(is_outside, -std::numeric_limits<double>::infinity(), density)
      .to(promoted_dtype(std::array{value, alpha_}));
}

Tensor Beta::entropy() const {
  const Tensor alpha = wide(alpha_);
  const Tensor beta = wide(beta_);
  return (log_beta(alpha, beta) - (alpha - 1) * digamma(alpha) - (beta - 1) * digamma(beta) +
          (alpha + beta - 2) * digamma(alpha + beta))
      .to(alpha_.dtype());
}

Tensor Beta::mean() const { return alpha_ / (alpha_ + beta_); }
Tensor Beta::variance() const { return mean() * beta_ / (alpha_ + beta_) / (alpha_ + beta_ + 1); }

Tensor kl_divergence(const Beta& p, const Beta& q) {
  const Tensor alpha = wide(p.concentration1());
  const Tensor beta = wide(p.concentration0());
  const Tensor other_alpha = wide(q.concentration1());
  const Tensor other_beta = wide(q.concentration0());
  const Tensor of_total = digamma(alpha + beta);
  return (log_beta(other_alpha, other_beta) - log_beta(alpha, beta) +
          (alpha - other_alpha) * (digamma(alpha) - of_total) + (beta - other_beta) * (digamma(beta) - of_total))
      .to(promoted_dtype(std::array{p.concentration1(), q.concentration1()}));
}

}  // namespace spool::distributions
