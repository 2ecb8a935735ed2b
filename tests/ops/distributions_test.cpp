#include <numbers>

#include "tests/support/testing.h"

// The op table compares densities, entropies and divergences with PyTorch's. These tests cover draws and edges.

namespace spool::testing {
namespace {

using namespace distributions;

constexpr int64_t kDraws = 20'000;

DEVICE_SUITE(Distributions);

template <class Kind>
void expect_moments(const Kind& distribution) {
  const Tensor draws = distribution.sample({2, kDraws / 2});
  EXPECT_EQ(draws.shape(), Shape({2, kDraws / 2, 2}));
  EXPECT_FALSE(draws.requires_grad());
  EXPECT_TRUE(near(mean(draws, {0, 1}), distribution.mean(), 0.02));
  EXPECT_TRUE(near(var(draws, {0, 1}), distribution.variance(), 0.03));
  EXPECT_TRUE(near(-mean(distribution.log_prob(draws), {0, 1}), distribution.entropy(), 0.03));
}

TEST_P(Distributions, DrawsHaveTheirMomentsAndEntropy) {
  const Tensor small = parameter(reals({0.3, 0.8}));
  expect_moments(Normal(-1, small));
  expect_moments(Uniform(small, 2));
  expect_moments(Beta(small, 2.5));
  expect_moments(Bernoulli({.probs = small}));
}

TEST_P(Distributions, EachOfABatchDrawsItsOwnClasses) {
  const Tensor weights = reals({1, 0, 3, 0, 2, 0, 5, 5, 0, 0, 0, 1}, {2, 2, 3});
  const Categorical classes({.logits = log(weights)});
  const Tensor draws = classes.sample({kDraws});
  EXPECT_TRUE(near(mean(one_hot(draws, 3).to(DType::f32), 0), normalize(weights, -1, {.p = 1}), 0.02));
  EXPECT_EQ(classes.sample().shape(), Shape({2, 2}));
  EXPECT_EQ(Categorical({.probs = reals({1, 2})}).sample().shape(), Shape());
  EXPECT_TRUE(holds(classes.mode(), {2, 1, 0, 2}, 0));
}

TEST_P(Distributions, ReparametrizedDrawsPassGradients) {
  const Tensor first = parameter(reals({1}));
  const Tensor second = parameter(reals({3}));
  const Tensor normal = Normal(first, second).rsample();
  EXPECT_TRUE(near(gradients({normal}, {first, second}), {ones_like(first), (normal - 1) / 3}));
  const Tensor uniform = Uniform(first, second).rsample();
  EXPECT_TRUE(near(gradients({uniform}, {first, second}), {(3 - uniform) / 2, (uniform - 1) / 2}));
  EXPECT_ERROR(Bernoulli({.probs = reals({0.5})}).rsample(), "discrete");
}

TEST_P(Distributions, ABetaDrawMovesWithItsQuantile) {
  // With a second concentration of 1, the quantile is x^alpha, and so dx/dalpha is -x log(x) / alpha.
  const Tensor alpha = parameter(reals({0.05, 0.5, 1, 7, 3000}, {5, 1}, DType::f64).expand({5, 40}));
  const Tensor x = Beta(alpha, 1).rsample();
  EXPECT_TRUE(near(gradients({sum(x)}, {alpha})[0] / (-x * log(x) / alpha), ones_like(x), 1e-6));

  const Tensor a = parameter(reals({0.2, 2, 50}));
  const Tensor b = parameter(reals({0.3, 5, 20}));
  const Beta beta(a, b);
  const Tensors grads = gradients({sum(mean(beta.rsample({kDraws}), 0))}, {a, b});
  const Tensors exact = gradients({sum(beta.mean())}, {a, b});
  for (const int index : {0, 1}) EXPECT_TRUE(holds(grads[index] / exact[index], {1, 1, 1}, 0.04));
  EXPECT_TRUE(all(isfinite(Beta(reals({1e-3}), 1e-3).log_prob(Beta(reals({1e-3}), 1e-3).sample({100})))).item<bool>());
}

TEST_P(Distributions, ImpossibleOutcomesLeaveGradientsFinite) {
  const Tensor scores = parameter(reals({0, 0, 5}));
  const Categorical masked({.logits = scores + reals({0, 0, -INFINITY})});
  const Categorical even({.probs = reals({1, 1, 1})});
  const Tensor figures = stack({masked.entropy(), kl_divergence(masked, even), kl_divergence(masked, masked)});
  EXPECT_TRUE(holds(figures, {std::numbers::ln2, std::log(1.5), 0}));
  EXPECT_TRUE(holds(gradients({sum(figures)}, {scores})[0], {0, 0, 0}));
  EXPECT_TRUE(holds(kl_divergence(even, masked), {INFINITY}));

  const Tensor chances = parameter(reals({0, 1}));
  const Bernoulli certain({.probs = chances});
  EXPECT_TRUE(holds(certain.log_prob(reals({0, 1, 1, 0}, {2, 2})), {0, 0, -INFINITY, -INFINITY}));
  EXPECT_TRUE(
      holds(Bernoulli({.probs = reals({0.3})}).log_prob(reals({-1, 0.5, 2})), {-INFINITY, -INFINITY, -INFINITY}));
  EXPECT_TRUE(holds(certain.entropy(), {0, 0}));
  EXPECT_TRUE(all(isfinite(gradients({sum(certain.entropy())}, {chances})[0])).item<bool>());
  EXPECT_TRUE(holds(Uniform(reals({0}), 2).log_prob(reals({-1, 0, 2})), {-INFINITY, -std::numbers::ln2, -INFINITY}));
  EXPECT_TRUE(holds(Beta(reals({1}), 1).log_prob(reals({-1, 0, 1})), {-INFINITY, 0, 0}));
}

TEST_P(Distributions, CompiledDrawsAreTheEagerOnes) {
  const Tensor x = parameter(reals({0.5, 2}));
  const auto draw = [&] {
    const Tensor total = Normal(x, x).rsample() + Beta(x, 2).rsample() + Categorical({.logits = x}).sample();
    return Tensors{total, gradients({sum(total)}, {x})[0]};
  };
  auto compiled = compile(draw);
  for (const int seed : {1, 2, 3}) {
    manual_seed(seed);
    const Tensors eager = draw();
    manual_seed(seed);
    EXPECT_TRUE(near(compiled(), eager, 1e-5));
  }
}

TEST(Distribution, MistakesAreNamed) {
  EXPECT_EQ(Normal(0, 1).sample({3}).dtype(), DType::f32);
  EXPECT_ERROR(Normal(0, tensor({1.0, 0.0})), "Normal", "scale");
  EXPECT_ERROR(Normal(zeros({2}), ones({3})), "Normal", "[2]", "[3]");
  EXPECT_ERROR(Uniform(1, 1), "below high");
  EXPECT_ERROR(Beta(1, -1), "positive");
  EXPECT_ERROR(Bernoulli({.probs = tensor({1.5})}), "from 0 to 1");
  EXPECT_ERROR(Bernoulli({ones({1}), ones({1})}), "either");
  EXPECT_ERROR(Categorical({.probs = zeros({2})}), "not all zero");
  EXPECT_ERROR(Categorical({.logits = tensor({NAN})}), "NaN");
  EXPECT_ERROR(Categorical({.logits = zeros({2})}).log_prob(tensor({2})), "range");
}

}  // namespace
}  // namespace spool::testing
