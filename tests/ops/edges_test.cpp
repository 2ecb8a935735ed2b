#include <cmath>

#include "tests/support/testing.h"

// What the op table's moderate, distinct values do not reach.

namespace spool::testing {
namespace {

constexpr double kInf = INFINITY;

DEVICE_SUITE(Edges);

TEST_P(Edges, FunctionsAreAccurateOverTheirWholeRange) {
  std::vector<double> values{0, kInf, -kInf, NAN, 1, -1, 88.9};
  double size = 1e-30;
  while (size < 1e30) {
    values.insert(values.end(), {size, -size});
    size *= size > 1e-3 && size < 100 ? 1.1 : 30;
  }
  const auto expect_accurate = [&](Tensor (*ours)(const Tensor&), double (*exact)(double), const char* name) {
    for (const auto& [dtype, tolerance] : {std::pair{DType::f32, 1e-6}, {DType::f64, 4e-15}}) {
      const Tensor x = reals(values, {-1}, dtype);
      std::vector<double> expected = x.to_vector<double>();
      std::ranges::transform(expected, expected.begin(), exact);
      const Tensor wanted = reals(expected, {-1}, dtype);
      const Tensor scale = where(logical_and(isfinite(wanted), wanted != 0), abs(wanted), 1);
      EXPECT_TRUE(near(ours(x) / scale, wanted / scale, tolerance)) << name << ' ' << dtype;
    }
  };
#define EXPECT_ACCURATE(name) expect_accurate(name, std::name, #name)
  EXPECT_ACCURATE(expm1);
  EXPECT_ACCURATE(log1p);
  EXPECT_ACCURATE(erf);
  EXPECT_ACCURATE(asin);
  EXPECT_ACCURATE(acos);
  EXPECT_ACCURATE(atan);
  EXPECT_ACCURATE(sinh);
  EXPECT_ACCURATE(cosh);
  EXPECT_ACCURATE(asinh);
  EXPECT_ACCURATE(acosh);
  EXPECT_ACCURATE(atanh);
#undef EXPECT_ACCURATE
  EXPECT_TRUE(holds(pow(reals({2, 1e-30, 3}), reals({100, -1.25, -0.5})) / reals({0x1p100, 3.1622777e37, 0.57735027}),
                    {1, 1, 1}));
  EXPECT_TRUE(holds(round(reals({0.5, 1.5, -2.5})), {0, 2, -2}));
}

TEST_P(Edges, LargeValuesDoNotOverflow) {
  EXPECT_TRUE(holds(layer_norm(reals({10000, 10001, 10002}), {3}), {-1.2247, 0, 1.2247}, 1e-4));
  EXPECT_TRUE(holds(logsumexp(reals({1e4, 1e4, -kInf, -kInf, kInf, 0}, {3, 2}), 1), {1e4 + std::log(2), -kInf, kInf}));
  EXPECT_TRUE(holds(softplus(reals({-1e4, 1e4})), {0, 1e4}));
  EXPECT_TRUE(holds(binary_cross_entropy_with_logits(reals({1e4, -1e4}), reals({0, 0}), {.reduction = Reduction::none}),
                    {1e4, 0}));
  EXPECT_TRUE(holds(binary_cross_entropy(reals({0, 1}), reals({1, 1}), {.reduction = Reduction::none}), {100, 0}));
  EXPECT_TRUE(holds(cumsum(ones({20'000'000}, on_device()), 0)[-1], {2e7}));
}

TEST_P(Edges, GradientsAtZeroAreFinite) {
  const Tensor x = parameter(reals({0, 2, 3, 0, 0, 0}, {2, 3}));
  EXPECT_TRUE(holds(gradients({sum(prod(x, 1))}, {x})[0], {6, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(gradients({norm(x[1]) + stddev(x[1])}, {x})[0], {0, 0, 0, 0, 0, 0}));
}

TEST_P(Edges, SortingIsStableAndPutsNanLast) {
  const Tensor x = reals({2, NAN, -0.0, 2, 0, -kInf});
  EXPECT_TRUE(holds(argsort(x), {5, 2, 4, 0, 3, 1}));
  EXPECT_TRUE(holds(argsort(x, 0, {.descending = true}), {1, 0, 3, 2, 4, 5}));
  EXPECT_TRUE(holds(argsort(tile(x, {50})).slice(0, 49, 52), {299, 2, 4}));
  EXPECT_TRUE(holds(argsort(integers({kEnd, -kEnd, kEnd - 1})), {1, 2, 0}));
  EXPECT_ERROR(topk(x, 7), "topk", "7", "[6]");
}

TEST_P(Edges, TheLastOfRepeatedIndicesWins) {
  const Tensor source = parameter(reals({1, 2, 3}));
  const Tensor result = scatter(reals({9, 9}), 0, integers({1, 1, 1}), source);
  EXPECT_TRUE(holds(result, {9, 3}));
  EXPECT_TRUE(holds(gradients({sum(result)}, {source})[0], {0, 0, 1}));
}

TEST_P(Edges, BadValuesAreNamed) {
  EXPECT_ERROR(one_hot(integers({3}), 3).to_vector<int>(), "index 3");
  EXPECT_ERROR(index(reals({1, 2, 3, 4}, {2, 2}), {integers({0}), integers({2})}).to_vector<int>(), "index 2");
  EXPECT_ERROR(scatter(reals({1}), 0, integers({1}), 5).to_vector<int>(), "index 1");
  EXPECT_ERROR(binary_cross_entropy(reals({1.5}), reals({1})).item<float>(), "1.5 is not a probability");
  EXPECT_ERROR(binary_cross_entropy(reals({0.5}), reals({-1})).item<float>(), "-1 is not a probability");
  EXPECT_ERROR(ctc_loss(reals({0, 0}, {1, 1, 2}), integers({0}), integers({1}), integers({1})), "ctc_loss", "blank 0");
  EXPECT_ERROR(nn::InstanceNorm2d(3)(ones({3, 4, 4}, on_device())), "InstanceNorm", "[batch, 3, ...]", "[3, 4, 4]");
  EXPECT_ERROR(multinomial(reals({0, 0}), 1).item<int>(), "not a probability");
  for (const auto loss : {mse_loss, l1_loss})
    EXPECT_ERROR(loss(reals({1, 2}, {2, 1}), reals({1, 2}), {}), "[2, 1] and [2]");
  EXPECT_ERROR(einsum("ij,jk", {reals({1, 2}, {1, 2}), reals({1, 2, 3}, {3, 1})}), "einsum", "j", "2 and 3");
  EXPECT_ERROR(reals({1}) & 1, "integers", "f32");
}

TEST_P(Edges, PoolingTakesBytes) {
  const Tensor bytes = reals({255, 254, 7, 0}, {1, 1, 4}, DType::u8);
  EXPECT_EQ(avg_pool1d(bytes, 2).dtype(), DType::u8);
  EXPECT_TRUE(holds(avg_pool1d(bytes, 2), {254, 3}));
  EXPECT_TRUE(holds(max_pool1d(bytes, 2), {255, 7}));
  EXPECT_TRUE(holds(avg_pool2d(full({1, 1, 2, 2}, 4, on_device()), 2, {.stride = 1, .padding = Padding::uneven(0, 1)}),
                    {4, 2, 2, 1}));
}

TEST_P(Edges, CtcTakesJoinedTargetsAndImpossibleOnes) {
  const Tensor scores = parameter(log_softmax(randn({2, 3, 4}, on_device()), 2));
  const auto losses = [&](const Tensor& targets, bool zero_infinity) {
    return ctc_loss(scores, targets, integers({2, 2, 1}), integers({2, 2, 0}),
                    {.reduction = Reduction::none, .zero_infinity = zero_infinity});
  };
  const Tensor expected = stack({-scores[0][0][1] - scores[1][0][2], reals({kInf}, {}), -scores[0][2][0]});
  EXPECT_TRUE(near(losses(integers({1, 2, 3, 3}), false), expected));
  EXPECT_TRUE(near(losses(integers({1, 2, 3, 3, -1, -1}, {3, 2}), false), expected));
  EXPECT_TRUE(holds(sum(gradients({sum(losses(integers({1, 2, 3, 3}), true))}, {scores})[0]), {-3}));
}

TEST_P(Edges, DistributionsHaveTheirMoments) {
  manual_seed(0);
  const auto expect_moments = [](const Tensor& draws, double expected_mean, double expected_variance) {
    EXPECT_NEAR(mean(draws.to(DType::f64)).item<double>() / expected_mean, 1, 0.03);
    EXPECT_NEAR(var(draws.to(DType::f64)).item<double>() / expected_variance, 1, 0.06);
  };
  const Shape shape{50'000};
  expect_moments(random_exponential(shape, on_device()), 1, 1);
  expect_moments(random_gamma(0.5, shape, on_device()), 0.5, 0.5);
  expect_moments(random_beta(0.2, 0.6, shape, on_device()), 0.25, 0.12 / (0.64 * 1.8));
  expect_moments(bernoulli(full(shape, 0.3, on_device())), 0.3, 0.21);
  expect_moments(multinomial(reals({1, 0, 3}), shape[0], {.replacement = true}), 1.5, 0.75);
  const Tensor pairs = multinomial(reals({1, 0, 3}).expand({shape[0], 3}), 2);
  expect_moments(pairs.select(1, 0), 1.5, 0.75);
  EXPECT_TRUE(all(sum(pairs, 1) == 2).item<bool>());
}

}  // namespace
}  // namespace spool::testing
