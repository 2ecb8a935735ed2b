#include "tests/support/exports.h"

// A user's own optimizer, and what all optimizers offer for looking at a step.

namespace spool::testing {
namespace {

using namespace optim;

COMPILE_SUITE(OwnOptimizer);

Algorithm momentum() {
  return {"Momentum", {"velocity"}, [](Update& u) {
            u.moments[0] *= 0.9;
            u.moments[0] += u.grad;
            u.weight = u.weight - u.lr * u.moments[0];
          }};
}

TEST_P(OwnOptimizer, EqualsTheBuiltInOneIn16BitsAndUnderALossScaler) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto train = [&](const std::function<Optimizer(const Tensors&)>& make) {
      const Tensor w = parameter(reals({1, -2}, {2}, dtype));
      Optimizer optimizer = make({w});
      LossScaler scaler({.init_scale = 4});
      auto step = compile([&](double slope) { scaler.step(optimizer, sum(w.to(DType::f32) * slope)); });
      for (const double slope : {1.0, 2.0, double{INFINITY}, 0.5, 1.0}) step(slope);
      for (int count = 0; count < 30; ++count) optimizer.step(backward(sum(w)));
      return w;
    };
    const Schedule rate = cosine(1e-3, 50);
    EXPECT_TRUE(near(train([&](const Tensors& p) { return CustomOptimizer(p, momentum(), {.lr = rate}); }),
                     train([&](const Tensors& p) { return SGD(p, {.lr = rate, .momentum = 0.9}); })));
  }
}

TEST_P(OwnOptimizer, ResumesExactlyAndHasGroups) {
  const auto path = scratch_folder() / "run.ckpt";
  const auto train = [&](int first, int end) {
    manual_seed(1);
    nn::Linear layer(3, 2);
    layer.to(device());
    CustomOptimizer optimizer(layer.parameters(), momentum(), {.lr = 0.1, .clip_norm = 1, .accumulate = 2});
    optimizer.add_group({layer.bias}, {.lr = 1}, [](Update& u) { u.weight = u.lr * u.step + 0 * u.weight; });
    if (first > 0) load_checkpoint(path, layer, optimizer);
    for (int step = first; step < end; ++step) optimizer.step(backward(sum(sin(layer(randn({2, 3}, on_device()))))));
    save_checkpoint(path, layer, optimizer);
    return layer.parameters();
  };
  const Tensors unbroken = train(0, 8);
  train(0, 3);
  EXPECT_TRUE(near(train(3, 8), unbroken, 0));
  EXPECT_TRUE(holds(unbroken[1], {4, 4}));
}

TEST_P(OwnOptimizer, MayKeepTheOldWeightAndUseAnyOp) {
  const Tensor w = parameter(reals({3, 4}));
  const auto update = [](Update& u) {
    u.moments = {u.weight, u.moments[0]};
    u.weight = u.weight - u.grad / norm(u.grad);
  };
  CustomOptimizer optimizer({w}, {"Normalized", {"last", "before"}, update});
  for (int count = 0; count < 2; ++count) optimizer.step(backward(sum(square(w))));
  std::map<std::string, Tensor> state;
  for (const auto& [name, tensor] : optimizer.state_dict()) state[name] = tensor;
  EXPECT_TRUE(
      holds(cat({w, state.at("Normalized.0.last"), state.at("Normalized.0.before")}), {1.8, 2.4, 2.4, 3.2, 3, 4}));
}

TEST(OwnAlgorithm, MistakesAreNamed) {
  const Tensor w = parameter(ones({2}));
  EXPECT_ERROR(CustomOptimizer({w}, {"a.b", {}, momentum().update}), "\"a.b\"");
  EXPECT_ERROR(CustomOptimizer({w}, {"A", {"counts"}, momentum().update}), "\"counts\"", "taken");
  EXPECT_ERROR(CustomOptimizer({w}, {"A", {}, nullptr}), "no update");
  CustomOptimizer shrinking({w}, {"Shrinking", {}, [](Update& u) { u.weight = sum(u.grad); }});
  EXPECT_ERROR(shrinking.step(backward(sum(w))), "Shrinking", "[]", "[2]");
  EXPECT_TRUE(holds(w, {1, 1}));
}

TEST_P(OwnOptimizer, TheNormIsThatOfTheMeanGradientBeforeClipping) {
  const Tensor w = parameter(reals({0, 0}));
  const Tensor slope = reals({3, 4});
  SGD sgd({w}, {.lr = 1, .rescale_grad = 2, .clip_norm = 1, .accumulate = 2});
  EXPECT_ERROR(sgd.grad_norm(), "clip_norm");
  auto step = compile([&](double factor) { sgd.step(backward(sum(w * slope) * factor).collect()); });
  for (const double factor : {2, 5, 7}) {
    step(factor - 0.5);
    step(factor + 0.5);
    EXPECT_TRUE(holds(sgd.grad_norm(), {10 * factor}));
  }
  EXPECT_TRUE(holds(w, {-1.8, -2.4}, 1e-5));

  Adam adam({w});
  LossScaler().step(adam, sum(w * slope));
  EXPECT_TRUE(holds(adam.grad_norm(), {5}));
  SGD measuring({w}, {.clip_norm = INFINITY});
  measuring.step(std::vector<ParamGrad>{{w, slope}});
  EXPECT_TRUE(holds(measuring.grad_norm(), {5}));
}

}  // namespace
}  // namespace spool::testing
