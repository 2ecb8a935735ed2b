#include <latch>
#include <thread>

#include "tests/support/testing.h"

// What the plans and the callers of a compiled function have in common.

namespace spool::testing {
namespace {

COMPILE_SUITE(Sharing);

std::size_t used_bytes() { return memory_stats(Device::cpu()).used_bytes; }

TEST_P(Sharing, TwoThreadsAndMoreCallOneFunctionAtOnce) {
  nn::Sequential model(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Flatten(), nn::Linear(128, 20));
  model.to(device());
  model.eval();
  auto compiled = compile(std::ref(model));
  constexpr int kThreads = 4;
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const NoGrad inference;
      start.arrive_and_wait();
      for (int call = 0; call < 12; ++call) {
        const Tensor x = randn({1 + (call + thread) % 3, 3, 6, 6}, on_device());
        EXPECT_TRUE(near(compiled(x), model(x), 1e-5));
      }
    });
  }
  threads.clear();
  EXPECT_GE(compiled.stats().planned_runs, kThreads * 12 - 3 * kThreads);
}

TEST(SharedPlans, PackAWeightOnceForAllBatchSizes) {
  nn::Sequential model(nn::Linear(512, 512), nn::BatchNorm1d(512), nn::ReLU(), nn::Linear(512, 512));
  model.eval();
  const NoGrad inference;
  auto compiled = compile(std::ref(model), {.plan_at_once = true});
  const std::size_t before = used_bytes();
  for (int64_t batch = 8; batch < 400; batch += 13) {
    const Tensor x = randn({batch, 512});
    EXPECT_TRUE(near(compiled(x), model(x), 1e-5));
  }
  const std::size_t weights = std::size_t{2} * 512 * 512 * sizeof(float);
  EXPECT_LT(used_bytes() - before, 2 * weights);

  model.parameters()[0] *= 2;
  const Tensor x = randn({21, 512});
  EXPECT_TRUE(near(compiled(x), model(x), 1e-5));
}

TEST(SharedPlans, FoldABatchNormOnceForAllImageSizes) {
  nn::Sequential model(nn::Conv2d(128, 256, 1), nn::BatchNorm2d(256));
  model.eval();
  const NoGrad inference;
  auto compiled = compile(std::ref(model), {.plan_at_once = true});
  const std::size_t before = used_bytes();
  for (int64_t side = 3; side < 20; ++side) {
    const Tensor x = randn({1, 128, side, side});
    EXPECT_TRUE(near(compiled(x), model(x), 1e-5));
  }
  EXPECT_LT(used_bytes() - before, std::size_t{4} * 128 * 256 * sizeof(float));
}

TEST(SharedPlans, DoNotKeepWidenedCopiesOfQuantizedWeights) {
  struct Quantized : nn::Module {
    Tensor& weights = buffer("weights", randint(100, {12, 1024, 512}).to(DType::i8));
  } model;
  const auto body = [&](Tensor x) {
    for (const Tensor& weight : unbind(model.weights))
      x = tanh(linear(x, weight.to(DType::f32) * 1e-4)).slice(1, 0, 512);
    return x;
  };
  auto compiled = compile(body, {.plan_at_once = true});
  const Tensor x = randn({2, 512});
  const std::size_t before = used_bytes();
  EXPECT_TRUE(near(compiled(x), body(x), 1e-5));
  EXPECT_LT(used_bytes() - before, std::size_t{36} << 20);
}

TEST(SharedPlans, RecomputationStillSavesMemory) {
  const Tensor weight = parameter(randn({64, 64}) / 8);
  const auto block = [&](const Tensors& inputs) {
    Tensor x = inputs[0];
    for (int layer = 0; layer < 6; ++layer) x = tanh(matmul(x, weight));
    return Tensors{x};
  };
  const auto arena_bytes = [&](bool recomputes) {
    auto step = compile(
        [&](Tensor x) {
          for (int each = 0; each < 6; ++each)
            x = (recomputes ? recompute_in_backward(block, Tensors{x}) : block({x}))[0];
          return gradients({sum(x)}, {weight})[0];
        },
        {.plan_at_once = true});
    step(randn({256, 64}));
    return step.plan().arena_bytes;
  };
  EXPECT_LT(2 * arena_bytes(true), arena_bytes(false));
}

}  // namespace
}  // namespace spool::testing
