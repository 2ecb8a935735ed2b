#include <tuple>

#include "spool/ops/random.h"
#include "src/distributions/arguments.h"
#include "src/ops/elementwise/pointwise.h"

// The normal and the uniform distribution.

namespace spool::distributions {
namespace {

constexpr double kHalfLogOfTwoPi = 0.9189385332046727;

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale, const DistributionOptions& options) {
  std::tie(loc_, scale_) = std::tuple_cat(broadcast_parameters("Normal", loc, scale));
  validate("Normal", options, "the scale must be positive, and the mean cannot be NaN",
           [&] { return (scale_ > 0) & ~isnan(loc_); });
}

Tensor Normal::rsample(const Shape& shape) const {
  return loc_ + scale_ * randn(extended_shape(shape), {loc_.dtype(), loc_.device()});
}

Tensor Normal::log_prob(const Tensor& value) const {
  const auto density = [](auto x, auto loc, auto scale) {
    return -0.5 * square((x - loc) / scale) - log(scale) - kHalfLogOfTwoPi;
  };
  return fuse(density, value, loc_, scale_);
}

Tensor Normal::entropy() const { return log(scale_) + (0.5 + kHalfLogOfTwoPi); }
Tensor Normal::variance() const { return square(scale_); }

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const auto divergence = [](auto p_mean, auto p_scale, auto q_mean, auto q_scale) {
    const auto ratio = p_scale / q_scale;
    return 0.5 * (square(ratio) + square((p_mean - q_mean) / q_scale) - 1) - log(ratio);
  };
  return fuse(divergence, p.mean(), p.stddev(), q.mean(), q.stddev());
}

Uniform::Uniform(const Operand& low, const Operand& high, const DistributionOptions& options) {
  std::tie(low_, high_) = std::tuple_cat(broadcast_parameters("Uniform", low, high));
  validate("Uniform", options, "low must be below high", [&] { return low_ < high_; });
}

Tensor Uniform::rsample(const Shape& shape) const {
  const Tensor draws = low_ + rand(extended_shape(shape), {low_.dtype(), low_.device()}) * (high_ - low_);
  // Rounding may reach the upper end, which does not belong to the distribution.
  return where(draws >= high_, low_, draws);
}

Tensor Uniform::log_prob(const Tensor& value) const {
  return where((low_ <= value) & (value < high_), -entropy(), -kInfinity);
}

Tensor Uniform::entropy() const { return log(high_ - low_); }
Tensor Uniform::mean() const { return (low_ + high_) / 2; }
Tensor Uniform::variance() const { return square(high_ - low_) / 12; }

Tensor kl_divergence(const Uniform& p, const Uniform& q) {
  return where((p.low() < q.low()) | (q.high() < p.high()), kInfinity, q.entropy() - p.entropy());
}

}  // namespace spool::distributions
