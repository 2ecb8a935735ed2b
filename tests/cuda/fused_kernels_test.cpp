#include "tests/cuda/support.h"

// What the CUDA back end makes one launch of. The CPU in f64 gives the expected values.

namespace spool::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

/// Also compares the result with the CPU's.
int64_t launches_of(const Function& function, const Tensor& x, double tolerance = 2e-6) {
  const Tensor there = x.to(kGpu);
  Tensor result;
  const int64_t launches = cost_of([&] { result = function(there); }).launches;
  EXPECT_TRUE(near(result, function(x.to(DType::f64)), tolerance)) << x.shape();
  return launches;
}

Tensor channels_last(const Tensor& images) { return images.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}); }

Tensor normalize_batch(const Tensor& x) { return batch_norm(x, {}, {}, {.training = true}); }

TEST(FusedKernels, SoftmaxIsOneLaunch) {
  const Function along_rows = [](const Tensor& x) { return softmax(x, -1); };
  // A part of a warp, a whole block, and a block that cannot hold its row.
  for (const Shape& shape : {Shape{70, 12}, Shape{3, 2052}, Shape{2, 5000}})
    EXPECT_EQ(launches_of(along_rows, randn(shape) * 9), 1);
  EXPECT_EQ(launches_of(along_rows, randn({5, 72}).to(DType::bf16), 4e-3), 1);
  EXPECT_EQ(launches_of([](const Tensor& x) { return log_softmax(x, 1); }, randn({3, 50, 21})), 1);
}

TEST(FusedKernels, EachNormIsOneLaunch) {
  const Tensor x = randn({3, 8, 6, 20}) + 2;
  EXPECT_EQ(launches_of([](const Tensor& y) { return layer_norm(y, {20}, {y[0][0][0], y[0][0][1]}); }, x), 1);
  EXPECT_EQ(launches_of([](const Tensor& y) { return rms_norm(y, {6, 20}); }, x), 1);
  EXPECT_EQ(launches_of([](const Tensor& y) { return group_norm(y, 2); }, x), 1);
  EXPECT_EQ(launches_of([](const Tensor& y) { return instance_norm(y); }, channels_last(x)), 1);
  EXPECT_EQ(launches_of(normalize_batch, x), 1);
}

TEST(FusedKernels, AFewLongRowsTakeALaunchForEachSweep) {
  EXPECT_EQ(launches_of([](const Tensor& x) { return log_softmax(x, 0); }, randn({9000, 4})), 3);
  const Tensor x = channels_last(randn({5, 24, 30, 31}));
  EXPECT_EQ(launches_of(normalize_batch, x), 2);
  const Tensor there = x.to(kGpu);
  EXPECT_LT(cost_of([&] { normalize_batch(there); }).own_bytes, 3.01 * 4 * x.numel());
}

TEST(FusedKernels, OnePassStatisticsSurviveALargeMeanAndAnOutlier) {
  const Tensor noise = channels_last(randn({5, 24, 30, 31}));
  const Tensor spiked = noise.clone();
  spiked[0].select(1, 0).select(1, 0).fill_(1e6);
  for (const Tensor& x : {noise + 3e3, spiked}) {
    const Tensor mean = zeros({24}, kOnGpu);
    const Tensor variance = zeros({24}, kOnGpu);
    batch_norm(x.to(kGpu), mean, variance, {.training = true, .momentum = 1});
    EXPECT_TRUE(near(variance.to(Device::cpu()) / var(x.to(DType::f64), {0, 2, 3}), ones({24}), 1e-4));
  }
}

TEST(FusedKernels, LargeProgramsTakeSeveralTurnsInWideAccesses) {
  const Tensor x = randint(9, {11003, 96}).to(DType::bf16);
  const Tensor scales = randint(9, {96}).to(DType::f32);
  const Tensor there = x.to(kGpu);
  const Tensor scales_there = scales.to(kGpu);
  Tensor product;
  const simulator::Counts cost = cost_of([&] { product = there * scales_there; });
  EXPECT_TRUE(near(product, x * scales, 0));
  EXPECT_EQ(cost.wide_bytes, cost.own_bytes);
  // Neither an odd start nor an odd size can be read that way.
  EXPECT_TRUE(near(there.flatten().slice(0, 1) + 1, x.flatten().slice(0, 1) + 1, 0));
}

TEST(FusedKernels, AStepHasOneLaunchForItsCastsAndOneForItsUpdates) {
  constexpr int kLayers = 40;
  nn::Sequential model;
  for (int layer = 0; layer < kLayers; ++layer) model.append(nn::Linear(8, 8, {.bias = false}));
  model.to(kGpu);
  optim::Adam adam(model.parameters());
  const Tensor x = ones({8, 8}, {DType::bf16, kGpu});
  auto step = compile([&] {
    const Autocast mixed(DType::bf16);
    const Tensor y = model(x);
    adam.step(backward(sum(y * y)));
  });
  for (int call = 0; call < 5; ++call) step();
  // Beside the matmuls, there are two for the loss's gradient, and one for Adam's changing scalars.
  EXPECT_EQ(cost_of(std::ref(step)).launches, 3 * kLayers - 1 + 2 + 3) << step.plan().text;
}

}  // namespace
}  // namespace spool::testing
