#include "tests/support/exports.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

using namespace optim;

COMPILE_SUITE(LazyAdam);

nn::Embedding make_table(bool sparse, Device device, DType dtype = DType::f64) {
  manual_seed(5);
  nn::Embedding layer(20, 3, {.sparse = sparse});
  layer.to(dtype);
  layer.to(device);
  return layer;
}

Tensor loss_of(const nn::Embedding& layer, const Tensor& pair) { return sum(sin(layer(pair[0]) * layer(pair[1]) + 1)); }

TEST_P(LazyAdam, StepsArePyTorchs) {
  for (const int variant : {0, 1, 2, 3}) {
    const nn::Embedding layer = make_table(variant < 3, device());
    const Tensor indices = randint(18, {8, 2, 5}, {.device = device()});
    const StateDict given{{"table", detach(layer.weight).clone()}, {"indices", indices}};
    SparseAdam adam(layer.parameters(), {.lr = 0.1, .betas = {0.8, 0.9}, .eps = 1e-3});
    const auto step = [&](const Tensor& pair) {
      const Tensor loss = loss_of(layer, pair);
      adam.step(variant == 2 ? backward(loss, layer.parameters()) : backward(loss));
    };
    auto compiled = compile(step);
    for (const Tensor& pair : unbind(indices)) variant == 1 ? compiled(pair) : step(pair);
    EXPECT_TRUE(matches_pytorch("SparseAdam", given, {layer.weight})) << variant;
  }
}

TEST_P(LazyAdam, RowsGiveWhatTheWholeGradientDoesWithEveryOption) {
  const auto path = scratch_folder() / "run.ckpt";
  for (const bool ties : {false, true}) {
    const auto train = [&](bool sparse, DType dtype, int first, int end) {
      nn::Embedding layer = make_table(sparse, device(), dtype);
      SparseAdam adam(layer.parameters(), {.lr = 0.1, .eps = 0.1, .clip_norm = 2, .accumulate = 2});
      LossScaler scaler({.init_scale = 2});
      if (first > 0) load_checkpoint(path, layer, adam, scaler);
      for (int step = first; step < end; ++step) {
        const Tensor loss = loss_of(layer, randint(20, {2, 6}, {.device = device()}));
        scaler.step(adam, (ties ? loss + sum(layer.weight[7]) : loss) * (step == 4 ? INFINITY : 1));
      }
      save_checkpoint(path, layer, adam, scaler);
      return Tensors{layer.weight, adam.grad_norm()};
    };
    const Tensors dense = train(false, DType::f32, 0, 8);
    EXPECT_TRUE(near(train(true, DType::f32, 0, 8), dense));
    train(true, DType::f32, 0, 3);
    EXPECT_TRUE(near(train(true, DType::f32, 3, 8), dense));
    EXPECT_TRUE(near(train(true, DType::bf16, 0, 8), dense, 4e-2));
  }
}

TEST(SparseEmbeddings, YieldAndChangeOnlyTheirRows) {
  const nn::EmbeddingBag layer(100'000, 8, {.sparse = true});
  SparseAdam adam(layer.parameters());
  const std::vector<ParamGrad> pairs = backward(sum(layer(randint(100'000, {4, 5})))).collect();
  ASSERT_EQ(pairs.size(), 1U);
  EXPECT_EQ(pairs[0].grad.shape(), Shape({20, 8}));
  const Tensor before = detach(layer.weight).clone();
  adam.step(pairs);
  EXPECT_TRUE(holds(sum(any(layer.weight != before, 1)), {20}, 0));
}

TEST(SparseEmbeddings, AreRefusedWhereTheirGradientWouldBeLost) {
  const nn::Embedding layer = make_table(true, Device::cpu());
  EXPECT_ERROR(Adam(layer.parameters()).step(backward(sum(layer(arange(2))))), "SparseAdam");
  EXPECT_ERROR(gradients({sum(layer(arange(2)))}, {layer.weight}), "sparse embedding");
}

}  // namespace
}  // namespace spool::testing
