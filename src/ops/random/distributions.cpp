#include "src/ops/random/distributions.h"

#include "spool/ops/ordering.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"

// Distributions that are made from uniform and normal numbers.

namespace spool {
namespace {

TensorOptions wide_like(const Tensor& x) { return {arithmetic_type(x.dtype()), x.device()}; }

double checked_concentration(std::string_view op, double concentration) {
  if (!(concentration > 0 && concentration < 1e30))
    fail(op, "a concentration must be positive and finite, but is {}", concentration);
  return concentration;
}

}  // namespace

// Marsaglia and Tsang's method.
Tensor log_gamma_draws(const Operand& concentration, const Shape& shape, Device device) {
  // A try succeeds 95 times in 100 or more, so all of them fail less than once in 1e13 draws.
  constexpr int kTries = 10;
  const TensorOptions options{DType::f64, device};
  const Tensor scale = concentration + full({}, 2.0 / 3, options);
  Tensor accepted = ones(shape, options);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const auto retry = [](auto earlier, auto normal, auto uniform, auto d) {
      const auto base = maximum(1 + normal / sqrt(9 * d), 1e-100);
      const auto cube = base * square(base);
      return where(log(1 - uniform) < 0.5 * square(normal) + d * (1 - cube + log(cube)), cube, earlier);
    };
    const Tensor normal = randn(shape, options);
    accepted = fuse(retry, accepted, normal, rand(shape, options), scale);
  }
  // That is for the concentration plus one.
  return log(accepted * scale) - random_exponential(shape, options) / concentration;
}

Tensor rand_like(const Tensor& other) { return rand(other.shape(), {other.dtype(), other.device()}); }
Tensor randn_like(const Tensor& other) { return randn(other.shape(), {other.dtype(), other.device()}); }

Tensor random_exponential(const Shape& shape, const TensorOptions& options) {
  // Uniform numbers of 16 bits would cut off the tail.
  const DType dtype = options.dtype.value_or(DType::f32);
  const Tensor uniform = rand(shape, {is_floating(dtype) ? arithmetic_type(dtype) : dtype, options.device});
  return fuse_to(dtype, [](auto u) { return -log1p(-u); }, uniform);
}

Tensor random_gamma(double concentration, const Shape& shape, const TensorOptions& options) {
  return exp(log_gamma_draws(checked_concentration("random_gamma", concentration), shape, options.device))
      .to(options.dtype.value_or(DType::f32));
}

Tensor random_beta(double alpha, double beta, const Shape& shape, const TensorOptions& options) {
  const Tensor first = log_gamma_draws(checked_concentration("random_beta", alpha), shape, options.device);
  return sigmoid(first - log_gamma_draws(checked_concentration("random_beta", beta), shape, options.device))
      .to(options.dtype.value_or(DType::f32));
}

Tensor bernoulli(const Tensor& probabilities) {
  require_floating("bernoulli", probabilities);
  const Tensor checked = checked_probability(detach(probabilities));
  return (rand(checked.shape(), wide_like(checked)) < checked).to(checked.dtype());
}

Tensor multinomial(const Tensor& weights, int64_t count, const MultinomialOptions& options) {
  require_floating("multinomial", weights);
  if (weights.dim() == 0 || weights.size(-1) == 0 || count < 0 || (!options.replacement && count > weights.size(-1))) {
    fail("multinomial", "cannot draw {} from the weights {}", count, weights.shape());
  }
  const NoGrad draws_only;
  const Tensor wide = weights.to(DType::f64);
  const Tensor shares = wide / sum(abs(wide), -1, {.keepdim = true});
  // Weights that are all zero, or not finite, give NaN, which the check would let pass.
  const Tensor probabilities = checked_probability(where(isnan(shares), -1, shares));
  if (!options.replacement) {
    // The order in which independent exponential clocks ring, at these rates.
    return topk(probabilities / (random_exponential(wide.shape(), wide_like(wide)) + 1e-300), count).indices;
  }
  Shape shape = wide.shape();
  shape.back() = count;
  const Tensor totals = cumsum(probabilities, -1);
  return searchsorted(totals, (1 - rand(shape, wide_like(wide))) * totals.slice(-1, -1));
}

}  // namespace spool
