#include <pthread.h>

#include <thread>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Tape);

static_assert(std::ranges::input_range<Backward>);

void run_with_small_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{512} << 10);
  pthread_t thread{};
  const auto entry = [](void* function) -> void* {
    return (*static_cast<std::function<void()>*>(function))(), nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, entry, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_P(Tape, ASharedWeightIsYieldedOnce) {
  nn::Linear first(1, 1, {.bias = false});
  nn::Linear second(1, 1, {.bias = false});
  first.weight.fill_(3);
  first.to(device());
  second.weight = first.weight;
  const auto pairs = backward(sum(second(first(reals({2}))))).collect();
  ASSERT_EQ(pairs.size(), 1U);
  EXPECT_TRUE(holds(pairs[0].grad, {12}));
  optim::SGD({first.weight, second.weight}, {.lr = 0.1}).apply(pairs[0].param, pairs[0].grad);
  EXPECT_TRUE(holds(first.weight, {1.8}));
}

TEST_P(Tape, YieldedGradientsAreTheCallersToChange) {
  const Tensor a = parameter(reals({1, 2}));
  const Tensor b = parameter(reals({3, 4}));
  for (const Tensor& loss : {sum(a + b), sum((a + b) * 1)}) {
    int count = 0;
    for (auto [param, grad] : backward(loss)) {
      EXPECT_TRUE(holds(grad, {1, 1}));
      grad *= 5;
      ++count;
    }
    EXPECT_EQ(count, 2);
  }
}

TEST_P(Tape, AParameterIsYieldedOnlyOnceNothingAheadReadsIt) {
  for (const bool detached_first : {false, true}) {
    const Tensor w = parameter(reals({3}));
    const Tensor v = parameter(reals({5}));
    Tensor loss = detached_first ? sum(detach(w) * v) : sum(w * 2);
    loss += detached_first ? sum(w * 2) : sum(detach(w) * v);
    for (auto [param, grad] : backward(loss)) param -= grad;
    EXPECT_TRUE(holds(cat({w, v}), {1, 2}));
  }
}

TEST_P(Tape, IsLazyAndFreesActivationsAsItGoes) {
  const Tensor early = parameter(ones({1000}, on_device()));
  const Tensor late = parameter(ones({}, on_device()));
  const auto used = [] { return static_cast<int64_t>(memory_stats(device()).used_bytes); };
  const int64_t before = used();
  const auto deep = [](Tensor x) {
    for (int layer = 0; layer < 50; ++layer) x = tanh(x);
    return x;
  };
  {
    Backward pairs = backward(sum(deep(deep(early) * late)));
    EXPECT_GT(used() - before, 100 * 4000);
    EXPECT_TRUE((*pairs.begin()).param.is(late));
    EXPECT_GT(used() - before, 50 * 4000);
    EXPECT_LT(used() - before, 60 * 4000);
    EXPECT_ERROR(pairs.begin(), "once");
  }
  EXPECT_EQ(used(), before);
}

TEST_P(Tape, ASavedTensorThatWasOverwrittenIsAnError) {
  const Tensor w = parameter(reals({1, 2}));
  const Tensor x = reals({3, 4});
  const Tensor loss = sum(x * w);
  x.slice(0, 1) += 1;
  EXPECT_ERROR(backward(loss), "multiply", "changed in place");
}

TEST_P(Tape, AWriteThatCannotBeRecordedIsAnError) {
  const Tensor w = parameter(reals({1, 2}));
  const Tensor buffer = zeros({2, 2}, on_device());
  EXPECT_ERROR(detach(buffer)[0].copy_(w), "copy_", "view");
  EXPECT_TRUE(holds(buffer, {0, 0, 0, 0}));
}

TEST_P(Tape, RunningTwiceNeedsRetainGraph) {
  const Tensor w = parameter(reals({1, 2}));
  const Tensor loss = sum(w * w);
  EXPECT_TRUE(holds(backward(loss, {.retain_graph = true}).collect()[0].grad, {2, 4}));
  EXPECT_TRUE(holds(backward(loss).collect()[0].grad, {2, 4}));
  EXPECT_ERROR(backward(loss), "retain_graph");
}

TEST_P(Tape, ChosenParametersLeaveTheRestOfTheHistory) {
  const Tensor generator = parameter(reals({2}));
  const Tensor critic = parameter(reals({3}));
  const Tensor fake = square(generator);
  const auto pairs = backward(sum(fake * critic), {critic}).collect();
  ASSERT_EQ(pairs.size(), 1U);
  EXPECT_TRUE(holds(pairs[0].grad, {4}));
  EXPECT_TRUE(holds(backward(sum(fake * critic), {generator}).collect()[0].grad, {12}));
}

TEST_P(Tape, GradientsTakesSeveralOutputsSeedsAndInnerValues) {
  const Tensor x = parameter(full({4}, 2.0, on_device()));
  const Tensor y = parameter(full({4}, 9.0, on_device()));
  const Tensor unused = parameter(reals({1}));
  const Tensor root = sqrt(y);
  const Tensor seed = ones({4}, on_device());
  const Tensors grads = gradients({x + root, log(x), x}, {x, y, root, unused}, {.seeds = {seed, seed * 2, seed}});
  EXPECT_TRUE(holds(stack({grads[0][0], grads[1][0], grads[2][0], grads[3][0]}), {3, 1.0 / 6, 1, 0}));
  grads[2].fill_(0);
  EXPECT_TRUE(holds(seed, {1, 1, 1, 1}));
  EXPECT_ERROR(gradients({x * 2}, {x}), "needs a seed");
  EXPECT_ERROR(gradients({sum(x)}, {seed}), "parameter()");
}

TEST_P(Tape, DetachAndNoGradStopRecording) {
  const Tensor w = parameter(reals({2}));
  EXPECT_TRUE(holds(gradients({sum(detach(w) * w)}, {w})[0], {2}));
  EXPECT_TRUE(holds(backward(w).collect()[0].grad, {1}));
  const NoGrad inference;
  EXPECT_ERROR(backward(sum(w)), "no parameter", "NoGrad");
  std::thread([&] { EXPECT_TRUE((w * 2).requires_grad()); }).join();
}

TEST_P(Tape, TwoThreadsTrainTwoModels) {
  const Tensor sequence = randn({6, 9, 4}, on_device());
  const auto make = [] {
    manual_seed(3);
    auto model = std::make_unique<nn::LSTM>(4, 32);
    model->to(device());
    return model;
  };
  const auto train = [&](const nn::LSTM& model) {
    optim::Adam adam(model.parameters());
    for (int step = 0; step < 20; ++step) adam.step(backward(mean(square(model(sequence).output - 1))));
  };
  const std::array models{make(), make(), make()};
  train(*models[0]);
  std::thread other([&] { train(*models[1]); });
  train(*models[2]);
  other.join();
  EXPECT_TRUE(near(models[1]->parameters(), models[0]->parameters(), 0));
  EXPECT_TRUE(near(models[2]->parameters(), models[0]->parameters(), 0));
}

TEST(LongTape, NeedsNoDeepStack) {
  run_with_small_stack([] {
    const Tensor w = parameter(ones({}));
    const auto chain = [&] {
      Tensor x = w;
      for (int link = 0; link < 1'000'000; ++link) x = -x;
      return x;
    };
    EXPECT_TRUE(holds(backward(chain()).collect()[0].grad, {1}));
    EXPECT_TRUE(chain().requires_grad());
  });
}

}  // namespace
}  // namespace spool::testing
