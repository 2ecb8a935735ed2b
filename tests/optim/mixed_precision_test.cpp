#include "tests/support/testing.h"

namespace spool::testing {
namespace {

COMPILE_SUITE(MixedPrecision);

TEST_P(MixedPrecision, ProductsAreNarrowAndTheRestStaysF32) {
  nn::Sequential features(nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Flatten(), nn::Linear(16, 3));
  nn::GRU gru(3, 5);
  features.to(device());
  gru.to(device());
  const Tensor images = randn({6, 2, 4, 4}, on_device());
  const auto grads_in = [&](DType dtype) {
    const Autocast mixed(dtype);
    const Tensor logits = gru(features(images).unsqueeze(0), ones({5}, on_device())).h[0];
    const Tensor loss = cross_entropy(logits, integers({0, 1, 2, 3, 4, 0}));
    EXPECT_EQ(logits.dtype(), dtype);
    EXPECT_EQ(loss.dtype(), DType::f32);
    EXPECT_EQ(matmul(ones({2}, on_device(DType::f64)), ones({2}, on_device(DType::f64))).dtype(), DType::f64);
    return gradients({loss}, features.parameters());
  };
  for (const DType dtype : {DType::bf16, DType::f16}) {
    EXPECT_EQ(grads_in(dtype)[0].dtype(), DType::f32);
    EXPECT_TRUE(near(grads_in(dtype), grads_in(DType::f32), dtype == DType::bf16 ? 1e-2 : 1e-3));
  }
  EXPECT_EQ(features.named_buffers()[0].tensor.dtype(), DType::f32);
  EXPECT_ERROR(Autocast(DType::i32), "Autocast", "i32");
}

TEST_P(MixedPrecision, ALossScalerSavesSmallGradients) {
  const Tensor w = parameter(reals({1}, {1, 1}));
  optim::SGD sgd({w}, {.lr = 0x1p28});
  const Autocast mixed(DType::f16);
  const auto loss = [&] { return sum(matmul(w, ones({1, 1}, on_device())).to(DType::f32)) * 0x1p-30; };
  sgd.step(backward(loss()));
  EXPECT_TRUE(holds(w, {1}, 0));
  optim::LossScaler().step(sgd, loss());
  EXPECT_TRUE(holds(w, {0.75}, 0));
}

TEST_P(MixedPrecision, StepsThatOverflowAreSkippedWithoutARead) {
  const Tensor expected = parameter(reals({1}, {1, 1}));
  optim::Adam plain({expected}, {.lr = 0.125, .eps = 0.5});
  for (int step = 0; step < 6; ++step) plain.step(backward(sum(expected)));

  for (const bool compiled : {false, true}) {
    const Tensor w = parameter(reals({1}, {1, 1}));
    optim::Adam adam({w}, {.lr = 0.125, .eps = 0.5});
    // The gradient is the scale, which overflows from 2^16 on: twice at first, and again after it has grown.
    optim::LossScaler scaler({.init_scale = 0x1p17, .growth_interval = 4});
    const auto body = [&] {
      const Autocast mixed(DType::f16);
      scaler.step(adam, sum(matmul(w, ones({1, 1}, on_device())).to(DType::f32)));
    };
    auto step = compile(body);
    for (int call = 0; call < 9; ++call) compiled ? step() : body();
    EXPECT_TRUE(near(w, expected));
    EXPECT_TRUE(holds(scaler.scale(), {0x1p15}, 0));
    EXPECT_EQ(step.stats().planned_runs + step.stats().unplanned_runs, compiled ? 9 : 0);
  }
}

}  // namespace
}  // namespace spool::testing
