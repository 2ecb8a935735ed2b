#include <sstream>

#include "tests/support/testing.h"

// The passes that only a GPU gets, and the logical CPUs that stand in for one.

namespace spool::testing {
namespace {

SUITE_ON(Chains, Device::cpu(1), Device::cuda());

using Function = std::function<Tensor(const Tensors&)>;

/// Compares the compiled result and its gradients with the CPU's in f64, and returns the plan's text.
std::string check(const Function& function, const Tensors& values, Device device) {
  const Tensor one = ones({}, {.device = device});
  const auto differentiate = [&](const Tensors& inputs) {
    // What follows from parameters alone would be folded.
    Tensors operands = inputs;
    operands[0] = operands[0] * one.to(inputs[0].device());
    const Tensor output = function(operands);
    Tensors results = gradients({sum(square(output))}, inputs);
    results.push_back(detach(output));
    return results;
  };
  Tensors inputs;
  Tensors wide;
  for (const Tensor& each : values) {
    inputs.push_back(parameter(each.to(device)));
    wide.push_back(parameter(each.to(DType::f64)));
  }
  const Tensors expected = differentiate(wide);
  auto compiled = compile([&] { return differentiate(inputs); }, {.plan_at_once = true});
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(compiled(), expected, 2e-5));
  return compiled.plan().text;
}

/// The kernels of a plan that do the work of an op.
std::vector<std::string> kernels_of(const std::string& plan, std::string_view op) {
  std::vector<std::string> kernels;
  std::istringstream lines(plan);
  for (std::string line; std::getline(lines, line);) {
    if ((" " + line).find(" " + std::string(op) + " ") != std::string::npos) kernels.push_back(line);
  }
  return kernels;
}

/// Channels-last, and with so few different values that no rounding decides a ReLU or a maximum.
Tensor coarse_images(int64_t side) { return randint(7, {4, side, side, 16}).to(DType::f32).permute({0, 3, 1, 2}); }

Tensor normalized(const Tensor& x, const Tensor& weight) {
  return batch_norm(x, {}, {}, {.weight = weight, .bias = weight / 4, .training = true});
}

TEST_P(Chains, ANormThatIsWrittenFromOpsIsOneKernel) {
  const auto norm = [](const Tensors& x) {
    const Tensor centered = x[0] - mean(x[0], -1, {.keepdim = true});
    return softmax(centered / sqrt(mean(square(centered), -1, {.keepdim = true}) + 1e-3) * x[1], -1);
  };
  const std::string plan = check(norm, {randn({3, 7, 40}), randn({40})}, device());
  EXPECT_EQ(kernels_of(plan, "softmax"), kernels_of(plan, "mean")) << plan;
  EXPECT_EQ(kernels_of(plan, "softmax").size(), 1U) << plan;
}

TEST_P(Chains, TheGradientsOfTwoNormsBeforeOneReluAreOneKernel) {
  const auto block = [](const Tensors& x) {
    return relu(normalized(x[0], x[2]) + normalized(x[1], x[2] * 0.37)) * x[0];
  };
  const std::string plan = check(block, {coarse_images(64), coarse_images(64), rand({16}) + 1}, device());
  EXPECT_EQ(kernels_of(plan, "batch_norm'").size(), 1U) << plan;
}

TEST_P(Chains, AMaximumPoolsTheProgramBeforeIt) {
  const auto stem = [](const Tensors& x) {
    return max_pool2d(relu(normalized(x[0], x[1])), 3, {.stride = 2, .padding = 1});
  };
  const std::string plan = check(stem, {coarse_images(9), rand({16}) + 1}, device());
  EXPECT_EQ(kernels_of(plan, "max_pool2d"), kernels_of(plan, "relu")) << plan;
}

TEST_P(Chains, AWriteInPlaceComesAfterTheSweepsThatReadTheOldValues) {
  const Tensor start = randn({6, 300});
  const auto center = [](Tensor x, Tensor level) {
    const Tensor peak = max(x, 1, {.keepdim = true});
    x -= peak + level;
    level.copy_(sum(x, 1, {.keepdim = true}) / 300);
    x *= level;
  };
  const Tensors expected{start.clone(), ones({6, 1})};
  const Tensors actual{start.to(device()), ones({6, 1}, on_device())};
  auto compiled = compile([&] { center(actual[0], actual[1]); }, {.plan_at_once = true});
  center(expected[0], expected[1]);
  compiled();
  EXPECT_TRUE(near(actual, expected, 1e-5));
  EXPECT_EQ(compiled.plan().kernels, 1) << compiled.plan().text;
}

}  // namespace
}  // namespace spool::testing
