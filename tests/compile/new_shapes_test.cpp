#include <algorithm>
#include <cmath>

#include "tests/support/testing.h"

// Inference whose shapes differ from call to call.

namespace spool::testing {
namespace {

nn::Sequential trained_block(int64_t width) {
  nn::Sequential model(nn::Conv2d(3, width, 3), nn::BatchNorm2d(width), nn::ReLU6(), nn::Conv2d(width, width, 1),
                       nn::BatchNorm2d(width), nn::SiLU());
  for (const Tensor& each : model.parameters()) each += randn(each.shape());
  model(randn({2, 3, 9, 9}));
  model.eval();
  return model;
}

/// How often a kernel of this name runs.
template <class Body>
int64_t runs_of(const std::string& name, Body body) {
  const Profiler profiler;
  body();
  return std::ranges::count_if(profiler.events(), [&](const Profiler::Event& event) { return event.name == name; });
}

TEST(NewShapes, LargeInferenceIsFoldedAndFusedAtItsFirstCall) {
  nn::Sequential model = trained_block(64);
  const NoGrad inference;
  auto compiled = compile([&](const Tensor& x) { return model(x); });
  for (int64_t call = 0; call < 40; ++call) {
    const Tensor x = randn({1, 3, 70, 70 + call});
    ASSERT_TRUE(near(compiled(x), model(x), 1e-4)) << call;
  }
  EXPECT_EQ(compiled.stats().planned_runs, 40);
  EXPECT_EQ(compiled.stats().cached_bytes, 0);
  EXPECT_EQ(compiled.plan().kernels, 2) << compiled.plan().text;
  EXPECT_NE(compiled.plan().text.find("conv2d + batch_norm + relu6 on"), std::string::npos) << compiled.plan().text;
}

TEST(NewShapes, FoldedWeightsAreKeptUntilTheyChange) {
  nn::Sequential model = trained_block(64);
  const Tensor positions = parameter(randn({200}));
  const NoGrad inference;
  // A constant that follows the size, and a read that makes two traces.
  const auto function = [&](const Tensor& x) {
    const Tensor first = model(x);
    const Tensor second = model(x * std::tanh(mean(first).item<double>()));
    return second + exp(positions.slice(0, 0, second.size(3)));
  };
  auto compiled = compile(function);
  int64_t width = 100;
  const auto foldings = [&] {
    const Tensor x = randn({1, 3, 100, ++width});
    Tensor result;
    const int64_t count = runs_of("batch_norm", [&] { result = compiled(x); });
    EXPECT_TRUE(near(result, function(x), 1e-3));
    return count;
  };
  EXPECT_GT(foldings(), 0);
  for (int call = 0; call < 3; ++call) EXPECT_EQ(foldings(), 0);
  model.parameters()[0] *= -1;
  EXPECT_GT(foldings(), 0);
  EXPECT_EQ(foldings(), 0);
}

TEST(NewShapes, SmallInferenceRunsOpByOpOnPackedWeightsThatFollowTheirSource) {
  nn::Linear layer(40, 70);
  nn::LSTM lstm(70, 24);
  const auto function = [&](const Tensor& x) { return lstm(layer(x)).output; };
  auto compiled = compile(function);
  for (int64_t length = 3; length < 9; ++length) {
    const Tensor x = randn({length, 2, 40});
    const Tensor expected = function(x);
    const NoGrad inference;
    EXPECT_TRUE(near(compiled(x), expected, 1e-5));
    EXPECT_TRUE(near(function(x), expected, 1e-5));
    (length % 2 == 0 ? layer.parameters()[0] : lstm.parameters()[length / 2 % 2]) *= -1;
  }
  EXPECT_EQ(compiled.stats().plans_built, 0);
}

TEST(NewShapes, ATraceThatRepeatsOnlyWithinACallHasToRepeatOften) {
  auto compiled = compile([](const Tensor& x, int layers) {
    while (layers-- > 0) EXPECT_EQ(sum(x + 1).item<int64_t>(), 2 * x.numel());
  });
  compiled(ones({5}), 3);
  EXPECT_EQ(compiled.stats().plans_built, 0);
  compiled(ones({6}), 9);
  EXPECT_EQ(compiled.stats().plans_built, 1);
}

}  // namespace
}  // namespace spool::testing
