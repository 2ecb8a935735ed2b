#include "tests/support/testing.h"

namespace spool::testing {
namespace {

using namespace optim;

DEVICE_SUITE(Groups);

/// The second of two parameters after six steps. `regroup` is called with it before the step given.
template <class Algorithm, class Options>
Tensor trained(Device device, const Options& options, int when = -1, const Options& group = {}) {
  const Tensor a = parameter(tensor({0.5, -1.0}).to(device));
  const Tensor b = parameter(tensor({2.0, 0.3}).to(device));
  Algorithm optimizer({a, b}, options);
  for (int step = 0; step < 6; ++step) {
    if (step == when) optimizer.add_group({b}, group);
    optimizer.step(backward(sum(square(a)) + sum(sin(3 * b + step))));
  }
  return b;
}

TEST_P(Groups, InheritAllThatTheyDoNotName) {
  const auto expect_inherits = []<class Algorithm, class Options>(Options options) {
    options.lr = cosine(0.3, 10);
    options.weight_decay = 0.2;
    options.rescale_grad = 0.5;
    options.clip_value = 1.2;
    options.accumulate = 2;
    const Tensor ungrouped = trained<Algorithm>(device(), options);
    // Also within an update that is accumulating.
    for (const int when : {0, 2, 3}) EXPECT_TRUE(near(trained<Algorithm>(device(), options, when), ungrouped, 0));

    const Tensor grouped = trained<Algorithm>(device(), options, 0, {.weight_decay = 0, .clip_value = std::nullopt});
    options.weight_decay = 0;
    options.clip_value.reset();
    EXPECT_TRUE(near(grouped, trained<Algorithm>(device(), options), 0));
    EXPECT_FALSE(near(grouped, ungrouped));
  };
  expect_inherits.operator()<SGD>(SGDOptions{.momentum = 0.9, .dampening = 0.2});
  expect_inherits.operator()<SGD>(SGDOptions{.momentum = 0.9, .nesterov = true});
  expect_inherits.operator()<Adam>(
      AdamOptions{.betas = {0.5, 0.1}, .eps = 0.1, .amsgrad = true, .form = AdamForm::nnvm});
  expect_inherits.operator()<AdamW>(AdamWOptions{.betas = {0, 0.1}, .eps = 0.1, .amsgrad = true});
  expect_inherits.operator()<RMSProp>(RMSPropOptions{.alpha = 0.5, .eps = 0.1, .momentum = 0.5, .centered = true});
  expect_inherits.operator()<AdaGrad>(AdaGradOptions{.lr_decay = 0.5, .initial_accumulator_value = 1, .eps = 0.1});
}

TEST_P(Groups, CanNameADefault) {
  const SGDOptions plain{.lr = 1e-3, .momentum = 0};
  EXPECT_TRUE(near(trained<SGD>(device(), SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true}, 0, plain),
                   trained<SGD>(device(), plain), 0));
  AdamOptions edited;
  edited.betas[0] = 0.5;
  edited.eps *= 2;
  EXPECT_TRUE(near(trained<Adam>(device(), AdamOptions{.betas = {{0.1, 0.2}}, .eps = 1}, 0, edited),
                   trained<Adam>(device(), edited), 0));
}

TEST(Group, WithoutARateFollowsTheFirst) {
  const Tensors biases{parameter(ones({1}))};
  AdamW adamw({parameter(ones({1}))}, {.lr = cosine(2e-5, 100), .clip_norm = 1, .accumulate = 2});
  adamw.add_group(biases, {.weight_decay = 0});
  adamw.add_group({parameter(ones({1}))}, {.lr = 0.5, .accumulate = 2});
  EXPECT_EQ(adamw.learning_rate(1), 2e-5);
  adamw.set_learning_rate(3);
  EXPECT_EQ(adamw.learning_rate(1), 3);
  EXPECT_EQ(adamw.learning_rate(2), 0.5);
  adamw.set_learning_rate(4, 1);
  EXPECT_EQ(adamw.learning_rate(0), 3);
  EXPECT_EQ(adamw.learning_rate(1), 4);
  EXPECT_ERROR(adamw.add_group(biases, {.accumulate = 1}), "all groups");
  EXPECT_ERROR(adamw.add_group(biases, {.clip_norm = std::nullopt}), "all groups");
}

TEST_P(Groups, ASkippedStepCountsOnlyForTheParametersInIt) {
  const Tensor early = parameter(reals({1}));
  const Tensor idle = parameter(reals({1}));
  const Tensor late = parameter(reals({1}));
  Adam adam({early, idle}, {.lr = 0.1});
  LossScaler scaler;
  scaler.step(adam, sum(early + idle));
  for (int step = 0; step < 2; ++step) scaler.step(adam, sum(early * INFINITY));
  adam.add_group({late}, {});
  for (int step = 0; step < 2; ++step) scaler.step(adam, sum(early + idle + late));
  adam.step(backward(sum(early + idle + late)));
  // With a constant gradient and the right corrections, each update of Adam is its rate.
  EXPECT_TRUE(holds(cat({early, idle, late}), {0.6, 0.6, 0.7}, 1e-5));
}

TEST_P(Groups, TheStepsOfAnUpdateHaveOneScale) {
  const Tensor a = parameter(reals({0}));
  const Tensor b = parameter(reals({0}));
  SGD slow({a}, {.lr = 1, .accumulate = 2});
  SGD fast({b}, {.lr = 1});
  LossScaler scaler({.init_scale = 4, .growth_interval = 1});
  for (int step = 0; step < 3; ++step) {
    scaler.step(slow, sum(a));
    scaler.step(fast, sum(b));
  }
  EXPECT_TRUE(holds(cat({a, b}), {-1, -3}));
  EXPECT_ERROR(slow.step(backward(sum(a))), "LossScaler", "flush()");
  slow.flush();
  slow.step(backward(sum(a)));
  EXPECT_ERROR(scaler.step(slow, sum(a)), "LossScaler");
  slow.apply(a, reals({1}));
  EXPECT_ERROR(slow.flush(), "a step is open");
}

}  // namespace
}  // namespace spool::testing
