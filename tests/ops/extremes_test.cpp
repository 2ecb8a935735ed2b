#include <limits>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

// Results that a dtype holds, although a careless step towards them would not.

namespace spool::testing {
namespace {

DEVICE_SUITE(Extremes);

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
using Integers = std::vector<int64_t>;
using Function = Tensor (*)(const Tensor&);

Tensor gradient_of(Function function, const Tensor& at, double incoming = 1, bool create_graph = false) {
  const Tensor x = parameter(at);
  const Tensor y = function(x);
  return gradients({y}, {x}, {.seeds = {full_like(y, incoming)}, .create_graph = create_graph})[0];
}

/// Whether a single value is the expected one, relative to its size however small that is.
AssertionResult is_about(const Tensor& actual, double expected, double tolerance = 1e-6) {
  return holds(tensor({actual.item<double>() / expected}), {1}, tolerance);
}

TEST_P(Extremes, FlatPartsStopAnyGradient) {
  EXPECT_TRUE(holds(gradient_of([](const Tensor& x) { return sqrt(clamp_min(x, 0)); }, reals({-1e-7})), {0}, 0));
  EXPECT_TRUE(holds(gradient_of([](const Tensor& x) { return acos(clamp(x, -1, 1)); }, reals({1.0000002})), {0}, 0));
  const std::vector<Function> flat_at_minus_four{
      relu,
      relu6,
      hardsigmoid,
      hardswish,
      floor,
      ceil,
      round,
      trunc,
      sign,
      [](const Tensor& x) { return hardtanh(x); },
      [](const Tensor& x) { return leaky_relu(x, 0); },
      [](const Tensor& x) { return clamp_max(x, -5); },
      [](const Tensor& x) { return clamp(zeros_like(x), x, -x); },
      [](const Tensor& x) { return clamp_min(zeros_like(x), x) + clamp_max(zeros_like(x), -x); },
      [](const Tensor& x) { return maximum(x, 0) + minimum(x, -5); },
      [](const Tensor& x) { return max(cat({x, zeros_like(x)})) + min(cat({-x, zeros_like(x)})); },
      [](const Tensor& x) { return prod(cat({x, zeros_like(x)})); },
      [](const Tensor& x) { return remainder(-1, x) + fmod(1, x); },
      [](const Tensor& x) { return xlogy(0, -x); },
      [](const Tensor& x) { return lerp(x, 2, 1) + lerp(2, x, 0); },
      [](const Tensor& x) { return nan_to_num(x - INFINITY); },
  };
  for (int index = 0; const Function function : flat_at_minus_four) {
    for (const double incoming : {INFINITY, NAN}) {
      for (const bool create_graph : {false, true})
        EXPECT_TRUE(holds(gradient_of(function, reals({-4}), incoming, create_graph), {0}, 0)) << index;
    }
    ++index;
  }
}

TEST_P(Extremes, AWeightOfZeroTakesNothing) {
  const Tensor x = reals({1, INFINITY, 3}, {1, 1, 3});
  EXPECT_TRUE(holds(interpolate(x, {.size = 5, .mode = Interpolation::linear, .align_corners = true}),
                    {1, INFINITY, INFINITY, INFINITY, 3}));
  EXPECT_TRUE(holds(kl_div(reals({-1, -INFINITY}), reals({0, -INFINITY}), {.log_target = true}), {0.5}));
}

TEST_P(Extremes, SubnormalsCanBeChosen) {
  const Tensor x = reals({1, 1e-40, 2});
  EXPECT_TRUE(is_about(min(x), 1e-40, 1e-5));
  EXPECT_TRUE(is_about(full({}, -1e-40, on_device()), -1e-40, 1e-5));
  EXPECT_TRUE(holds(x == 1e-40, {0, 1, 0}));
  for (const Tensor& each : {x, x.to(DType::bf16), reals({1, 1e-310, 2}, {-1}, DType::f64)}) {
    EXPECT_TRUE(holds(argmin(each, 0), {1}));
    EXPECT_TRUE(holds(argmax(-each, 0), {1}));
    EXPECT_TRUE(holds(gradient_of(min, each), {0, 1, 0}, 0));
  }
}

TEST_P(Extremes, ConversionToF32RoundsAsTheLanguageDoes) {
  std::vector<double> values{0x1p-150, 0x1.8p-149, 0x1.000001p-150, 0x1.ffffffp-127, 0x1.fffffcp-127, 0x1p-126, 1e-300};
  for (int step = 0; step < 200; ++step) values.push_back(1e-46 * std::pow(-1.11, step));
  EXPECT_EQ(reals(values, {-1}, DType::f64).to(DType::f32).to_vector<float>(),
            std::vector<float>(values.begin(), values.end()));
}

TEST_P(Extremes, NormsHaveTheRangeOfTheirElements) {
  for (const auto& [dtype, units] : {std::pair{DType::f32, std::vector{1e-37, 1e-20, 1e-11, 1.0, 1e19, 1e37}},
                                     {DType::f64, {1e-300, 1e-160, 1e-136, 1.0, 1e154, 1e300}}}) {
    for (const double unit : units) {
      SCOPED_TRACE(unit);
      const Tensor x = reals({3 * unit, -4 * unit}, {-1}, dtype);
      EXPECT_TRUE(is_about(norm(x), 5 * unit));
      EXPECT_TRUE(holds(gradient_of(norm, x), {0.6, -0.8}));
      EXPECT_TRUE(is_about(norm(x, 0, {.p = 3}), std::cbrt(91) * unit));
      EXPECT_TRUE(is_about(norm(x, 0, {.p = 500}), 4 * unit));
      EXPECT_TRUE(is_about(stddev(x, 0, {.correction = 0}), 3.5 * unit));
      EXPECT_TRUE(holds(gradient_of(stddev, x), {std::sqrt(0.5), -std::sqrt(0.5)}));
      EXPECT_TRUE(holds(normalize(x, 0, {.eps = 0}), {0.6, -0.8}));
      EXPECT_TRUE(dtype == DType::f64 || is_about(lp_pool1d(x.reshape({1, 1, 2}), 2), 5 * unit));
    }
  }
  EXPECT_TRUE(is_about(norm(reals({3e-40, 4e-40})), 5e-40, 1e-4));
  EXPECT_TRUE(is_about(var(tile(reals({1e19, -1e19}), {50}), 0, {.correction = 0}), 1e38));
  EXPECT_TRUE(holds(stddev(reals({3e38, 3e38})), {0}, 0));
  EXPECT_TRUE(holds(max(abs(gradient_of(stddev, full({1000}, 0.1, on_device())))), {0}, 0));
}

TEST_P(Extremes, SixteenBitsRoundOnlyTheResult) {
  const auto halves = [](const std::vector<double>& values) { return reals(values, {-1}, DType::f16); };
  const Tensor loss = mse_loss(halves({400, 0, 0, 0}), halves({0, 0, 0, 0}));
  EXPECT_EQ(loss.dtype(), DType::f16);
  EXPECT_TRUE(holds(loss, {40000}, 0));
  EXPECT_TRUE(holds(l1_loss(halves({40000, 0}), halves({-40000, 0})), {40000}, 0));
  EXPECT_TRUE(holds(l1_loss(halves({40000, 40000}), halves({0, 0}), {.reduction = Reduction::batchmean}), {40000}, 0));
  EXPECT_TRUE(holds(lerp(parameter(halves({-40000})), halves({40000}), 0.5), {0}, 0));
  EXPECT_TRUE(holds(softplus(halves({40000}), 2), {40000}, 0));
  EXPECT_TRUE(holds(celu(halves({40000}), 0.5), {40000}, 0));
  EXPECT_TRUE(holds(normalize(halves({48000, 64000}), 0), {0.6, 0.8}, 1e-3));
  EXPECT_TRUE(holds(normalize(halves({0, 0}), 0), {0, 0}, 0));
  EXPECT_TRUE(holds(gradient_of(prod, halves({512, 256})), {256, 512}, 0));
  EXPECT_TRUE(holds(batch_norm(halves({1}).unsqueeze(0), halves({1}), halves({0}), {.eps = 1e-12}), {0}, 0));
  EXPECT_TRUE(holds(gradient_of([](const Tensor& x) { return log_softmax(x, 0); }, halves({0, -30}), 40000),
                    {-40000, 40000}, 0));
  for (const bool create_graph : {false, true})
    EXPECT_TRUE(is_about(gradient_of(atan, halves({256}), 1024, create_graph), 1.0 / 64, 1e-3));
  EXPECT_GT(max(random_exponential({100'000}, on_device(DType::bf16))).item<float>(), 8);
}

TEST_P(Extremes, SixteenBitsEqualTheNumberThatTheyWereMadeFrom) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor x = reals({0.1, 0.3, 0, INFINITY}, {-1}, dtype);
    EXPECT_TRUE(holds(x == 0.1, {1, 0, 0, 0}));
    EXPECT_TRUE(holds(x > 0.3, {0, 0, 0, 1}));
    EXPECT_TRUE(holds(logical_and(x >= 1e-12, x <= 1e6), {1, 1, 0, 0}));
  }
}

TEST_P(Extremes, DivisionIsExact) {
  EXPECT_TRUE(holds(fmod(integers({-128, 5}).to(DType::i8), integers({3, -128}).to(DType::i8)), {-2, 5}, 0));
  EXPECT_EQ(fmod(integers({kLowest, 5, kLowest}), integers({3, kLowest, -1})).to_vector<int64_t>(),
            (Integers{-2, 5, 0}));
  EXPECT_ERROR(fmod(integers({9}), 0).item<int>(), "divided by zero");
  EXPECT_TRUE(holds(gradient_of([](const Tensor& x) { return fmod(x, 3); }, reals({0})), {1}, 0));
  EXPECT_TRUE(holds(floor_divide(reals({8388609, -1, 1}), reals({1, INFINITY, 0.1})), {8388609, -1, 9}, 0));
}

TEST_P(Extremes, PowersOfIntegersAreIntegers) {
  const Tensor power = pow(integers({3}), 39);
  EXPECT_EQ(power.dtype(), DType::i64);
  EXPECT_EQ(power.item<int64_t>(), 4052555153018976267);
  EXPECT_TRUE(holds(pow(integers({2, -1, -1, 0}), integers({-1, -3, -2, 0})), {0, -1, 1, 1}, 0));
  EXPECT_TRUE(holds(pow(integers({4}), -1) + pow(integers({4}), 0.5), {2.25}));
}

TEST_P(Extremes, IntegersDoNotPassThroughReals) {
  const Tensor x = integers({kHighest - 1, kHighest - 4, kLowest + 1, kLowest + 4, -3, 0}, {1, 1, 6});
  EXPECT_EQ(max_pool1d(x, 2).to_vector<int64_t>(), (Integers{kHighest - 1, kLowest + 4, 0}));
  EXPECT_EQ(avg_pool1d(x, 2).to_vector<int64_t>(), (Integers{kHighest - 3, kLowest + 3, -1}));
  EXPECT_EQ(masked_fill(x, x < 0, 0.0).to_vector<int64_t>(), (Integers{kHighest - 1, kHighest - 4, 0, 0, 0, 0}));
  EXPECT_ERROR(masked_fill(x, x < 0, -INFINITY), "masked_fill", "i64", "-inf");
  EXPECT_EQ(arange(kHighest - 3, kHighest, 2, {.device = device()}).to_vector<int64_t>(),
            (Integers{kHighest - 3, kHighest - 1}));
  EXPECT_EQ(arange(kLowest + 2, kLowest, -1, {.device = device()}).to_vector<int64_t>(),
            (Integers{kLowest + 2, kLowest + 1}));

  const Tensor small = randint(200, {2, 3, 5, 4, 7}, {.device = device()}) - 100;
  for (const bool counts_padding : {false, true}) {
    const AvgPoolOptions options{.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = counts_padding};
    EXPECT_TRUE(near(avg_pool3d(small, 3, options), avg_pool3d(small.to(DType::i8), 3, options), 0));
  }
  const Tensor step = reals({-128, -128, 127, 127}, {1, 1, 4}, DType::i8);
  EXPECT_TRUE(holds(interpolate(step, {.size = 8, .mode = Interpolation::cubic}).slice(2, 2, 6, 3), {-128, 127}, 0));
}

TEST_P(Extremes, FunctionsHoldAtTheEndsOfTheRange) {
  const Tensor y = parameter(reals({0, 3e-30, 3e30}));
  const Tensor x = parameter(reals({0, 4e-30, 4e30}));
  const Tensors grads = gradients({sum(atan2(y, x))}, {y, x});
  EXPECT_TRUE(holds(grads[0] * reals({1, 1e-30, 1e30}), {0, 0.16, 0.16}));
  EXPECT_TRUE(holds(grads[1] * reals({1, 1e-30, 1e30}), {0, -0.12, -0.12}));
  for (const Function function : std::vector<Function>{asinh, acosh}) {
    EXPECT_TRUE(is_about(function(reals({3e38})), std::asinh(3e38)));
    EXPECT_TRUE(is_about(gradient_of(function, reals({1e30})), 1e-30));
  }
  EXPECT_TRUE(
      holds(gradient_of([](const Tensor& z) { return gelu(z, GeluForm::tanh); }, reals({-1e30, 1e30})), {0, 1}));
  EXPECT_TRUE(holds(celu(reals({2, -1}), -1), {2, -std::expm1(1)}));
}

TEST_P(Extremes, ExportsKeepThem) {
  const auto function = [](const Tensors& x) -> Tensors {
    const Tensor halves = x[0].to(DType::f16).unsqueeze(1);
    // Only the last digits, since the comparison is one of doubles.
    return {remainder(pow(x[2], 39), 1000),
            fmod(pow(x[2], 39) * -1, 1000),
            fmod(x[2].to(DType::i8) - 127, x[2].to(DType::i8)).to(DType::i64),
            floor_divide(x[0], x[1]),
            remainder(x[0], x[1]),
            fmod(x[0], x[1]),
            attention_weights(halves, halves, {.is_causal = true})[2].to(DType::f32)};
  };
  const Tensors inputs{reals({1, -1, 300}), reals({0.1, INFINITY, -7}), integers({3, -2, 1})};
  Export exported("extremes");
  onnx::save(exported.model(), function, inputs);
  exported.expect(inputs, function(inputs));
  onnx::Model imported = onnx::load(exported.model());
  imported.to(device());
  EXPECT_TRUE(near(imported(inputs), function(inputs)));
}

}  // namespace
}  // namespace spool::testing
