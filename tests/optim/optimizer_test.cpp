#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Optimizers);

/// The weight after each of two steps on the loss 0.8 w^2, from w = 1.
template <class Optimizer, class Options>
Tensor two_steps(Device device, const Options& options) {
  const Tensor w = parameter(ones({}, {.dtype = DType::f64, .device = device}));
  Optimizer optimizer({w}, options);
  Tensors history;
  for (int step = 0; step < 2; ++step) {
    optimizer.step(backward(0.8 * square(w)));
    history.push_back(w.clone());
  }
  return stack(history);
}

TEST_P(Optimizers, RescaleThenClipThenDecay) {
  const optim::Schedule halving = optim::exponential(0.05, 0.5);
  const optim::SGDOptions sgd{.lr = halving, .weight_decay = 0.1, .rescale_grad = 0.2, .clip_value = 0.25};
  EXPECT_TRUE(holds(two_steps<optim::SGD>(device(), sgd), {0.9825, 0.97379375}, 1e-12));
  const optim::AdamOptions adam{
      .lr = halving, .weight_decay = 0.1, .form = optim::AdamForm::nnvm, .rescale_grad = 0.2, .clip_value = 0.25};
  EXPECT_TRUE(holds(two_steps<optim::Adam>(device(), adam), {0.94841892, 0.92286100}, 1e-8));
}

// The values are those of PyTorch 2.14.
TEST_P(Optimizers, FollowPyTorch) {
  const auto sgd = [](const optim::SGDOptions& options) { return two_steps<optim::SGD>(device(), options)[1]; };
  const auto adam = [](const optim::AdamOptions& options) { return two_steps<optim::Adam>(device(), options)[1]; };
  EXPECT_TRUE(holds(sgd({.lr = 0.1, .momentum = 0.9, .dampening = 0.3}), {0.60192}, 1e-10));
  EXPECT_TRUE(holds(sgd({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true}), {0.320629}, 1e-10));
  EXPECT_TRUE(holds(adam({.lr = 0.1, .eps = 0.01, .weight_decay = 0.1}), {0.801605514556}, 1e-10));
  EXPECT_TRUE(holds(adam({.lr = 0.1, .eps = 0.01, .weight_decay = 0.1, .form = optim::AdamForm::decoupled}),
                    {0.782835627268}, 1e-10));
}

TEST_P(Optimizers, NormClippingScalesAllGradientsTogether) {
  const Tensor a = parameter(reals({0}));
  const Tensor b = parameter(reals({0}));
  optim::SGD sgd({a, b}, {.lr = 1, .rescale_grad = 2, .clip_norm = 5});
  sgd.step(backward(sum(3 * a + 4 * b)));
  EXPECT_TRUE(holds(cat({a, b}), {-3, -4}));
  sgd.step(backward(sum(a)));
  EXPECT_TRUE(holds(cat({a, b}), {-5, -4}));
}

TEST_P(Optimizers, TwoCanShareOneLoss) {
  const Tensor a = parameter(reals({1}));
  const Tensor b = parameter(reals({1}));
  optim::SGD first({a}, {.lr = 0.1});
  optim::SGD second({b}, {.lr = 0.5});
  for (auto [param, grad] : backward(sum(a * b))) {
    first.apply(param, grad);
    second.apply(param, grad);
  }
  first.step();
  second.step();
  EXPECT_TRUE(holds(cat({a, b}), {0.9, 0.5}));
}

TEST(Optimizer, CatchesMistakesInTheLoop) {
  const Tensor w = parameter(ones({2}));
  optim::SGD sgd({w}, {.lr = 1, .clip_norm = 10});
  EXPECT_ERROR(sgd.step(), "SGD", "no gradient");
  EXPECT_ERROR(sgd.apply(w, ones({3})), "[3]", "[2]");
  sgd.apply(w, ones({2}));
  EXPECT_ERROR(sgd.apply(w, ones({2})), "two gradients");
  sgd.cancel_step();
  sgd.apply(w, full({2}, 0.5));
  sgd.step();
  EXPECT_TRUE(holds(w, {0.5, 0.5}));
  EXPECT_EQ(sgd.completed_steps(), 1);
  EXPECT_ERROR(optim::Adam({ones({1})}), "not a parameter");
  EXPECT_ERROR(optim::Adam({w}, {.betas = {0.9, 1}}), "betas");
  EXPECT_ERROR(optim::SGD({w}, {.nesterov = true}), "momentum");
}

TEST(Schedules, GiveTheirRates) {
  const auto rates = [](const optim::Schedule& schedule, const std::vector<int64_t>& steps) {
    std::vector<double> values;
    values.reserve(steps.size());
    for (const int64_t step : steps) values.push_back(schedule(step));
    return tensor(values);
  };
  EXPECT_TRUE(holds(rates(optim::cosine(1, 10, 0.2), {0, 5, 10, 20}), {1, 0.6, 0.2, 0.2}));
  EXPECT_TRUE(holds(rates(optim::multi_step(1, {2, 4}), {1, 2, 4}), {1, 0.1, 0.01}));
  EXPECT_TRUE(holds(rates(optim::warm_up(3, optim::exponential(1, 0.5)), {0, 2, 3, 4}), {0.25, 0.75, 1, 0.5}));
  EXPECT_TRUE(holds(rates(optim::one_cycle(1, 10), {0, 1, 2, 5, 9}), {0.04, 0.52, 1, 0.611262021936, 4e-06}, 1e-10));
}

}  // namespace
}  // namespace spool::testing
