#include <cmath>
#include <limits>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Numbers);

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

TEST_P(Numbers, FunctionsMatchTheStandardLibraryOverTheirWholeRange) {
  struct Function {
    const char* name;
    Tensor (*op)(const Tensor&);
    double (*reference)(double);
  };
  const std::vector<Function> functions{
      {"exp", exp, std::exp},      {"log", log, std::log},
      {"sqrt", sqrt, std::sqrt},   {"sin", sin, std::sin},
      {"cos", cos, std::cos},      {"tanh", tanh, std::tanh},
      {"abs", abs, std::fabs},     {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"floor", floor, std::floor}};
  std::vector<double> points{0, kNaN};
  for (const double size :
       {1e-20, 1e-3, 0.5, 1.0, 3.0, 19.0, 60.0, 88.5, 88.9, 95.0, 709.0, 720.0, 1e6, 1e30, kInfinity}) {
    points.insert(points.end(), {size, -size});
  }
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = reals(points, {-1}, dtype);
    for (const auto& [name, op, reference] : functions) {
      const Tensor results = op(x);
      for (int64_t index = 0; index < x.numel(); ++index) {
        const double exact = reference(x[index].item<double>());
        const double expected = dtype == DType::f32 ? static_cast<float>(exact) : exact;
        EXPECT_TRUE(holds(results[index], {expected}, dtype == DType::f32 ? 1e-6 : 1e-14))
            << name << " of " << points[index];
      }
    }
  }
}

TEST_P(Numbers, LongSumsStayAccurate) {
  constexpr int64_t kCount = 20'000'000;
  const Tensor x = ones({kCount, 2}, on_device());
  EXPECT_TRUE(holds(sum(x, {0}), {kCount, kCount}, 0));
  EXPECT_TRUE(holds(sum(x), {2 * kCount}, 0));
  EXPECT_TRUE(holds(mean(x * 0.1, {0}), {0.1, 0.1}, 1e-6));
  EXPECT_TRUE(holds(sum(ones({1 << 20, 2}, on_device(DType::bf16)), {0}), {1 << 20, 1 << 20}, 0));
}

TEST_P(Numbers, VarianceSurvivesALargeMean) {
  const Tensor x = reals({10000, 10001, 10002});
  EXPECT_TRUE(holds(var(x), {1}));
  EXPECT_TRUE(holds(batch_norm(x.reshape({3, 1}), {}, {}, {.training = true}), {-1.2247, 0, 1.2247}, 1e-4));
}

TEST_P(Numbers, BatchNormTracksTheUnbiasedVariance) {
  nn::BatchNorm2d norm(1);
  norm.to(device());
  norm(reals({1, 3, 5, 11}, {4, 1, 1, 1}));
  EXPECT_TRUE(holds(norm.running_mean, {0.5}));
  EXPECT_TRUE(holds(norm.running_var, {2.7667}, 1e-4));
  EXPECT_TRUE(holds(norm.num_batches_tracked, {1}));
  EXPECT_ERROR(norm(reals({1}, {1, 1, 1, 1})), "more than one value");
  EXPECT_TRUE(holds(norm.running_mean, {0.5}));
}

TEST_P(Numbers, CrossEntropyIgnoresAndSmooths) {
  const Tensor logits = parameter(reals({1, 2, 3, 1, 2, 3}, {2, 3}));
  const Tensor targets = integers({2, -100});
  EXPECT_TRUE(holds(cross_entropy(logits, targets), {0.4076}, 1e-4));
  const Tensor smoothed = cross_entropy(logits, targets, {.label_smoothing = 0.2});
  EXPECT_TRUE(holds(smoothed, {0.6076}, 1e-4));
  EXPECT_TRUE(holds(gradients({smoothed}, {logits})[0][1], {0, 0, 0}, 0));
  EXPECT_TRUE(holds(cross_entropy(logits[0], reals({0, 0, 1})), {0.4076}, 1e-4));
}

TEST_P(Numbers, SoftmaxAndCrossEntropyTakeExtremeLogits) {
  EXPECT_TRUE(holds(cross_entropy(reals({10000, 0, -10000}, {1, 3}), integers({1})), {10000}));
  EXPECT_TRUE(holds(softmax(reals({0, -kInfinity}), 0), {1, 0}, 0));
  EXPECT_TRUE(holds(cross_entropy(reals({0, -kInfinity}, {1, 2}), integers({0})), {0}, 0));
  EXPECT_TRUE(holds(cross_entropy(reals({0, -kInfinity}), reals({1, 0})), {0}, 0));
  EXPECT_TRUE(holds(cross_entropy(reals({0, kNaN}, {1, 2}), integers({0})), {kNaN}));
}

TEST_P(Numbers, NaNPassesThrough) {
  const Tensor x = reals({1, kNaN, 3});
  EXPECT_TRUE(holds(max(x), {kNaN}));
  EXPECT_TRUE(holds(min(x.reshape({3, 1}).expand({3, 2}), 0), {kNaN, kNaN}));
  EXPECT_TRUE(holds(relu(x), {1, kNaN, 3}));
  EXPECT_TRUE(holds(maximum(2, x), {2, kNaN, 3}));
  EXPECT_TRUE(holds(minimum(x, 2), {1, kNaN, 2}));
  EXPECT_TRUE(holds(argmax(x, 0), {1}));
  EXPECT_TRUE(holds(max_pool2d(x.reshape({1, 1, 1, 3}), {1, 3}), {kNaN}));
}

TEST_P(Numbers, TiedMaximaShareTheGradient) {
  const Tensor x = parameter(reals({2, 2, 1}));
  EXPECT_TRUE(holds(gradients({max(x)}, {x})[0], {0.5, 0.5, 0}));
  EXPECT_TRUE(holds(argmax(x, 0), {0}));
}

TEST_P(Numbers, RepeatedIndicesAddUpTheirGradients) {
  const Tensor table = parameter(ones({3, 1}, on_device()));
  EXPECT_TRUE(holds(gradients({sum(embedding(integers({1, 1, 1, 2}), table))}, {table})[0], {0, 3, 1}));
}

TEST_P(Numbers, IntegerDivisionFollowsPython) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  const Tensor a = integers({7, -7, 7, -7, kLowest});
  const Tensor b = integers({2, 2, -2, -2, -1});
  EXPECT_EQ(floor_divide(a, b).to_vector<int64_t>(), (std::vector<int64_t>{3, -4, -4, 3, kLowest}));
  EXPECT_TRUE(holds(remainder(a, b), {1, 1, -1, -1, 0}, 0));
  EXPECT_EQ((integers({(int64_t{1} << 60) + 1}) + 2).item<int64_t>(), (int64_t{1} << 60) + 3);
}

TEST_P(Numbers, BadDataIsNamedAndTheDeviceStaysUsable) {
  const Tensor table = ones({3, 2}, on_device());
  EXPECT_ERROR(embedding(integers({0, 7}), table).to_vector<float>(), "index 7", "size 3");
  EXPECT_ERROR(embedding(integers({-1}), table).to_vector<float>(), "index -1");
  EXPECT_ERROR(cross_entropy(table, integers({0, 5, 1})).item<float>(), "target 5", "2 classes");
  EXPECT_ERROR(floor_divide(integers({9}), 0).item<int>(), "9", "divided by zero");
  EXPECT_TRUE(holds(sum(table), {6}));
}

TEST_P(Numbers, MoreThanTwoBillionElements) {
  const Tensor rows = remainder(arange(65536, {.device = device()}), 199).to(DType::u8).unsqueeze(1);
  const Tensor columns = remainder(arange(32769, {.device = device()}), 53).to(DType::u8).unsqueeze(0);
  EXPECT_TRUE(holds((rows + columns)[-1][-1], {65535 % 199 + 32768 % 53}, 0));
  empty_cache(device());
}

TEST_P(Numbers, PoolingAtTheEdges) {
  const auto ceil_pooled = [](int64_t side, int64_t kernel, int64_t padding) {
    return max_pool2d(ones({1, 1, side, side}, on_device()), kernel,
                      {.stride = 2, .padding = padding, .ceil_mode = true})
        .shape();
  };
  EXPECT_EQ(ceil_pooled(8, 1, 0), (Shape{1, 1, 4, 4}));
  EXPECT_EQ(ceil_pooled(7, 2, 1), (Shape{1, 1, 4, 4}));
  EXPECT_TRUE(
      holds(avg_pool2d(reals({2, 4, 6, 8, 10, 12, 14}, {1, 1, 1, 7}), {1, 2}, {.ceil_mode = true}), {3, 7, 11, 14}));
  EXPECT_TRUE(holds(avg_pool2d(full({1, 1, 2, 2}, 4, on_device()), 2, {.stride = 1, .padding = 1}),
                    {1, 2, 1, 2, 4, 2, 1, 2, 1}));
  EXPECT_TRUE(
      holds(max_pool2d(reals({1, 9, 2, 3, 8}, {1, 1, 1, 5}), {1, 2}, {.stride = 1, .dilation = {1, 2}}), {2, 9, 8}));
}

TEST(Subnormals, AreFlushedOnX86WithoutChangingTheCallersMode) {
#ifdef __x86_64__
  constexpr float kProduct = 0;
#else
  constexpr float kProduct = 1e-30F * 1e-10F;
#endif
  EXPECT_TRUE(holds(max(full({1 << 20}, 1e-30) * 1e-10), {kProduct}, 0));
  const nn::LSTM lstm(8, 64);
  EXPECT_EQ(lstm(randn({50, 16, 8})).output.numel(), 50 * 16 * 64);
  const volatile float small = 1e-30F;
  EXPECT_GT(small * 1e-10F, 0);
}

}  // namespace
}  // namespace spool::testing
