#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Extending);

TEST_P(Extending, ACustomOpUsesItsOwnGradient) {
  Tensor loss;
  const Tensor x = parameter(reals({0.4, 1.7}));
  {
    const CustomOp straight_through(
        "straight_through", [](const Tensors& in) { return Tensors{round(in[0]), in[0] > 1, in[0] * in[1]}; },
        [](const CustomOp::Context& context) { return Tensors{context.grads[0] + context.grads[2], {}}; });
    loss = sum(straight_through({x, x})[0] * 3);
  }
  EXPECT_TRUE(holds(loss, {6}));
  EXPECT_TRUE(holds(gradients({loss}, {x})[0], {3, 3}));
}

TEST_P(Extending, ACustomOpsGradientIsCheckedAndDifferentiable) {
  const auto cube = [](const Tensors& in) { return Tensors{pow(in[0], 3)}; };
  const CustomOp good("cube", cube,
                      [](const CustomOp::Context& c) { return Tensors{c.grads[0] * 3 * square(c.inputs[0])}; });
  const Tensor x = parameter(reals({2}));
  EXPECT_TRUE(holds(gradients(gradients(good({x}), {x}, {.create_graph = true}), {x})[0], {12}));
  const CustomOp bad("cube", cube, [](const CustomOp::Context& c) { return Tensors{c.grads[0].expand({3})}; });
  EXPECT_ERROR(gradients(bad({x}), {x}), "cube", "[1]", "[3]");
}

TEST(ExtendingOnTheHost, ACustomOpCanWorkOnMemoryInACompiledFunction) {
  const auto doubled = [](const Tensor& x) {
    const Tensor dense = x.contiguous();
    Tensor result = zeros(x.shape());
    std::transform(dense.data<float>(), dense.data<float>() + x.numel(), result.mutable_data<float>(),
                   [](float each) { return 2 * each; });
    return Tensors{result};
  };
  const CustomOp twice(
      "twice", [&](const Tensors& in) { return doubled(in[0]); },
      [&](const CustomOp::Context& c) { return doubled(c.grads[0]); });
  const Tensor w = parameter(tensor<float>({1, 2}));
  auto step = compile([&] { return gradients({sum(square(twice({w + 1})[0]))}, {w})[0]; });
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(step(), {16, 24}));
  EXPECT_ERROR(w.data<double>(), "f32", "f64");
}

nn::Sequential deep_block() {
  nn::Sequential block;
  for (int layer = 0; layer < 4; ++layer)
    block.append(nn::Sequential(nn::Linear(64, 64), nn::BatchNorm1d(64), nn::Tanh(), nn::Dropout()));
  return block;
}

TEST_P(Extending, RecomputingGivesTheSameTrainingInLessMemory) {
  std::vector<StateDict> states;
  std::vector<std::size_t> kept;
  for (const int mode : {0, 1, 2}) {
    manual_seed(0);
    nn::Sequential block = deep_block();
    block.to(device());
    optim::SGD sgd(block.parameters(), {.lr = 0.1});
    const Tensor x = randn({512, 64}, on_device());
    const auto apply = [&](const Tensor& y) {
      return mode == 0 ? block(y) : recompute_in_backward(std::ref(block), y);
    };
    const auto step = [&] {
      const std::size_t before = memory_stats(device()).used_bytes;
      const Tensor loss = mean(square(apply(apply(x))));
      kept.push_back(memory_stats(device()).used_bytes - before);
      sgd.step(backward(loss));
    };
    auto compiled = compile(step);
    for (int call = 0; call < 3; ++call) mode == 2 ? compiled() : step();
    states.push_back(nn::snapshot(block));
  }
  EXPECT_LT(kept[3], kept[0] / 8);
  for (std::size_t index = 0; index < states[0].size(); ++index) {
    for (const int mode : {1, 2})
      EXPECT_TRUE(near(states[mode][index].tensor, states[0][index].tensor, 1e-5)) << states[0][index].name;
  }
}

TEST_P(Extending, RecomputingNestsAndNoticesChanges) {
  const Tensor w = parameter(reals({0.5}));
  const Tensor offset = reals({1});
  int extra_ops = 0;
  const auto inner = [&](const Tensor& x) { return extra_ops == 0 ? tanh(x * w + offset) : tanh(exp(x)); };
  const auto outer = [&](const Tensor& x) { return sin(recompute_in_backward(inner, sin(x))); };
  EXPECT_TRUE(near(gradients({recompute_in_backward(outer, w)}, {w}), gradients({sin(inner(sin(w)))}, {w})));

  const Tensor stale = recompute_in_backward(inner, w);
  offset += 1;
  EXPECT_ERROR(gradients({stale}, {w}), "changed in place");
  const Tensor fickle = recompute_in_backward(inner, w);
  extra_ops = 1;
  EXPECT_ERROR(gradients({fickle}, {w}), "second time");
}

TEST_P(Extending, TheOpThatMakesANanIsNamed) {
  const Tensor x = parameter(reals({0, 1}));
  const Tensor from_outside = reals({NAN});
  const DetectNan detecting;
  EXPECT_ERROR(exp(log(x - 0.5)), "log: it made a NaN", "[2]");
  EXPECT_ERROR(softmax(from_outside, 0), "softmax: it was given a NaN");
  EXPECT_ERROR(backward(sum(sqrt(x) * 0)).collect(), "sqrt: its gradient made a NaN");
  EXPECT_ERROR(compile([&] { return sqrt(x - 2); })(), "sqrt");
  EXPECT_TRUE(holds(gradients({cross_entropy(x, integers({0}, {}), {.reduction = Reduction::none})}, {x})[0],
                    {-0.731059, 0.731059}));
}

TEST_P(Extending, ATensorCanBeFilledStepByStep) {
  const Tensor w = parameter(reals({2, 3}));
  const Tensor out = zeros({6}, on_device()).reshape({3, 2});
  const Tensor spread = out.unsqueeze(0).expand({2, 3, 2});
  Tensor h = w;
  for (int step = 0; step < 3; ++step, h = h * w) out[step].copy_(h);
  out[0][1].fill_(0);
  EXPECT_TRUE(holds(out, {2, 0, 4, 9, 8, 27}));
  EXPECT_TRUE(holds(gradients({sum(out) + sum(spread)}, {w})[0], {3 * (1 + 4 + 12), 3 * (6 + 27)}));
  EXPECT_ERROR(detach(out)[0].copy_(w), "detached");
  static_assert(!std::is_assignable_v<Tensor, Tensor>);
}

}  // namespace
}  // namespace spool::testing
