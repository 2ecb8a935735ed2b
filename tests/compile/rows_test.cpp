#include <random>
#include <sstream>

#include "tests/support/testing.h"

// Tensors here are large enough for their kernels to be joined into rows. The same function in eager f64
// gives the expected values.

namespace spool::testing {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The result and its gradients.
Tensors differentiate(const Function& function, const Tensors& inputs) {
  static const Tensor one = ones({});
  manual_seed(1);
  // What follows from parameters alone would be folded.
  Tensors operands = inputs;
  operands[0] = operands[0] * one;
  const Tensor output = function(operands);
  Tensors results = gradients({sum(output * weights_like(output))}, inputs);
  results.push_back(detach(output));
  return results;
}

/// Compares eager and compiled f32 with eager f64, and returns the plan's text.
std::string check(const Function& function, const std::vector<Shape>& shapes) {
  Tensors inputs;
  Tensors wide;
  for (const Shape& shape : shapes) {
    const Tensor values = randn(shape);
    inputs.push_back(
        parameter(shape.size() == 4 ? values.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}) : values));
    wide.push_back(parameter(values.to(DType::f64)));
  }
  const Tensors expected = differentiate(function, wide);
  auto compiled = compile([&] { return differentiate(function, inputs); }, {.plan_at_once = true});
  EXPECT_TRUE(near(differentiate(function, inputs), expected, 2e-5));
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(near(compiled(), expected, 2e-5));
  return compiled.plan().text;
}

/// Whether one kernel of a plan does the work of all these ops.
bool has_kernel(const std::string& plan, std::initializer_list<std::string_view> ops) {
  std::istringstream lines(plan);
  for (std::string line; std::getline(lines, line);) {
    if (std::ranges::all_of(ops, [&](std::string_view op) { return line.find(op) != std::string::npos; })) return true;
  }
  return false;
}

TEST(Rows, ALinearLayerTakesItsNormAndItsActivationAlong) {
  const auto block = [](const Tensors& x) {
    return x[0] +
           dropout(tanh(linear(layer_norm(x[0], {96}, {.weight = x[1], .bias = x[2]}), x[3] / 10, x[2])), {.p = 0.25});
  };
  const std::string plan = check(block, {{7, 131, 96}, {96}, {96}, {96, 96}});
  EXPECT_TRUE(has_kernel(plan, {"linear", "tanh", "dropout", "add"})) << plan;
}

TEST(Rows, AConvolutionTakesItsPoolingAlong) {
  const auto block = [](const Tensors& x) { return avg_pool2d(tanh(conv2d(x[0], x[1], x[2], {.padding = 1}) / 8), 2); };
  const std::string plan = check(block, {{12, 5, 22, 18}, {20, 5, 3, 3}, {20}});
  EXPECT_TRUE(has_kernel(plan, {"conv2d", "tanh", "avg_pool2d"})) << plan;
}

TEST(Rows, AReluBeforeAMaximumMasksThePooledGradient) {
  for (const int64_t stride : {2, 3}) {
    const std::string plan =
        check([&](const Tensors& x) { return max_pool2d(relu(x[0] - 1), 3, {.stride = stride}); }, {{6, 20, 30, 27}});
    EXPECT_LT(plan.find("relu'"), plan.find("max_pool2d'")) << plan;
  }
}

TEST(Rows, AGradientNormalizesAgainWhatItsActivationSaw) {
  const auto blocks = [](const Tensors& x) {
    Tensor y = x[0];
    for (int block = 0; block < 4; ++block)
      y = silu(batch_norm(y, {}, {}, {.weight = x[1], .bias = x[2], .training = true}));
    return y;
  };
  const std::string plan = check(blocks, {{4, 24, 30, 31}, {24}, {24}});
  EXPECT_TRUE(has_kernel(plan, {"batch_norm + silu'"})) << plan;
}

TEST(Rows, ANormThatIsWrittenFromOpsIsOneKernel) {
  const auto norm = [](const Tensors& x) {
    const Tensor y = dropout(x[0], {.p = 0.1});
    return y / sqrt(mean(square(y), -1, {.keepdim = true}) + 1e-3) * x[1];
  };
  const std::string plan = check(norm, {{515, 200}, {200}});
  EXPECT_TRUE(has_kernel(plan, {"dropout", "mean", "sqrt", "divide"})) << plan;
}

TEST(Rows, GroupsOfAnySizeAreNormalized) {
  for (const int64_t groups : {1, 3, 12, 24}) {
    for (const int64_t batch : {1, 4, 5}) {
      check([&](const Tensors& x) { return silu(group_norm(x[0], groups, {.weight = x[1], .bias = x[2]})); },
            {{batch, 24, 41, 37}, {24}, {24}});
    }
  }
}

// Most of these steps read other rows than they write, or all of them, which must end a group.
TEST(Rows, RandomChainsMatchEagerCode) {
  const std::vector<std::function<Tensor(const Tensor&)>> steps{
      [](const Tensor& x) { return softmax(x, 1) * 50; },
      [](const Tensor& x) { return log_softmax(x, 0) + 5; },
      [](const Tensor& x) { return x - mean(x, 0, {.keepdim = true}); },
      [](const Tensor& x) { return x / (1 + abs(mean(x))); },
      [](const Tensor& x) { return sin(x) + x.transpose(0, 1); },
      [](const Tensor& x) { return cat({x.slice(0, 1), x.slice(0, 0, 1)}) + cos(x); },
      [](const Tensor& x) { return cat({tanh(x.slice(1, 100)), x.slice(1, 0, 100)}, 1); },
      [](const Tensor& x) { return layer_norm(x.reshape({-1, 48}), {48}).reshape(x.shape()); },
      [](const Tensor& x) { return rms_norm(x.reshape({8, -1}), {x.numel() / 8}).reshape(x.shape()); },
      [](const Tensor& x) { return tanh(matmul(x, x) / 100); },
      [](const Tensor& x) { return dropout(x, {.p = 0.5}); },
      [](const Tensor& x) {
        Tensor y = x * 0.5;
        y.slice(0, 1) += x.slice(0, 0, -1);
        return y;
      },
  };
  std::mt19937 random(11);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    std::array<std::size_t, 5> chosen{};
    std::ranges::generate(chosen, [&] { return random() % steps.size(); });
    check(
        [&](const Tensors& x) {
          Tensor y = x[0];
          for (const std::size_t step : chosen) y = steps[step](y);
          return y;
        },
        {{240, 240}});
  }
}

}  // namespace
}  // namespace spool::testing
