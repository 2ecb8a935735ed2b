#include "tests/support/reference.h"

// Each run has its counterpart in tests/reference/optimizers.py.

namespace spool::testing {
namespace {

using namespace optim;

constexpr int kSteps = 12;

DEVICE_SUITE(Optimizers);

TEST_P(Optimizers, StepsArePyTorchs) {
  const auto expect_descent = [](const std::string& name, const std::function<Optimizer(const Tensors&)>& make) {
    const Tensor a = reals({0.5, -1, 2, 0.1, 0, 1.5}, {2, 3}, DType::f64);
    const Tensor b = reals({1, 0.3, -0.7}, {3}, DType::f64);
    for (const bool compiles : {false, true}) {
      const Tensors params{parameter(a), parameter(b)};
      Optimizer optimizer = make(params);
      const auto step = [&](int number) {
        optimizer.step(backward(sum(sin(params[0] * params[1] + number)) + sum(square(params[0]))));
      };
      auto compiled = compile(step);
      for (int number = 0; number < kSteps; ++number) compiles ? compiled(number) : step(number);
      EXPECT_TRUE(matches_pytorch(name, {{"a", a}, {"b", b}}, params)) << name;
    }
  };
  using P = const Tensors&;
  expect_descent("SGD",
                 [](P p) { return SGD(p, {.lr = 0.1, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.1}); });
  expect_descent("SGD_nesterov", [](P p) { return SGD(p, {.lr = 0.1, .momentum = 0.8, .nesterov = true}); });
  expect_descent("Adam",
                 [](P p) { return Adam(p, {.lr = 0.1, .betas = {0.8, 0.9}, .eps = 1e-3, .weight_decay = 0.1}); });
  expect_descent("Adam_amsgrad", [](P p) { return Adam(p, {.lr = 0.1, .betas = {0.8, 0.5}, .amsgrad = true}); });
  expect_descent("AdamW", [](P p) { return AdamW(p, {.lr = 0.1}); });
  expect_descent("RMSProp", [](P p) { return RMSProp(p); });
  expect_descent("RMSProp_in_full", [](P p) { return RMSProp(p, {0.02, 0.9, 1e-3, 0.1, 0.5, true}); });
  expect_descent("AdaGrad", [](P p) { return AdaGrad(p, {0.1, 0.2, 0.1, 0.3}); });
  expect_descent("groups", [](P p) {
    AdamW adam(p, {.lr = 0.1});
    adam.add_group({p[1]}, {.lr = 0.2, .weight_decay = 0});
    return adam;
  });
  expect_descent("accumulated_and_clipped", [](P p) {
    return SGD(p, {.lr = 0.1,
                   .momentum = 0.8,
                   .weight_decay = 0.1,
                   .rescale_grad = 0.5,
                   .clip_norm = 1.5,
                   .clip_value = 0.6,
                   .accumulate = 3});
  });
  expect_descent("Adamax", [](P p) {
    const auto update = [](Update& u) {
      u.moments[0] = lerp(u.moments[0], u.grad, 0.1);
      u.moments[1] = maximum(0.999 * u.moments[1], abs(u.grad) + 1e-8);
      u.weight -= u.lr / (1 - pow(0.9, u.step)) * u.moments[0] / u.moments[1];
    };
    return CustomOptimizer(p, {"Adamax", {"mean", "peak"}, update},
                           {.lr = 0.1, .rescale_grad = 0.5, .clip_norm = 1.5, .clip_value = 0.6, .accumulate = 3});
  });
}

TEST(Schedules, RatesArePyTorchs) {
  const auto expect_rates = [](const std::string& name, const Schedule& schedule, const StateDict& given = {}) {
    std::vector<double> rates;
    for (int step = 0; step < kSteps; ++step) rates.push_back(schedule(step));
    EXPECT_TRUE(matches_pytorch(name, given, {tensor(rates)})) << name;
  };
  expect_rates("factor", factor(0.1, 5, 0.5));
  expect_rates("multi_step", multi_step(0.1, {2, 7}));
  expect_rates("exponential", exponential(0.1, 0.8));
  expect_rates("polynomial", polynomial(0.1, 9, 2));
  expect_rates("cosine", cosine(0.1, kSteps, 0.01));
  expect_rates("one_cycle", one_cycle(0.1, kSteps));
  expect_rates("warm_up", warm_up(4, 0.1));

  const std::vector<double> metrics{5, 4, 4, 4.5, 4, 4, 4, 3, 3, 3, 3, 3};
  Plateau plateau(0.1, {.factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.02});
  const Schedule copy = plateau;
  const auto observing = [&](int64_t step) {
    if (step > 0) plateau.observe(metrics[step - 1]);
    return copy(step);
  };
  expect_rates("plateau", observing, {{"metrics", tensor(metrics)}});
}

TEST_P(Optimizers, FlushUpdatesFromTheBatchesSoFar) {
  const Tensor w = parameter(reals({1}));
  SGD sgd({w}, {.lr = 0.1, .accumulate = 4});
  for (const double slope : {1, 3}) sgd.step(backward(sum(w * slope)));
  EXPECT_TRUE(holds(w, {1}));
  sgd.flush();
  sgd.flush();
  EXPECT_TRUE(holds(w, {0.8}));
  EXPECT_EQ(sgd.completed_steps(), 1);
  EXPECT_ERROR(sgd.add_group({w}, {.accumulate = 2}), "all groups");
}

TEST_P(Optimizers, AccumulateUnderALossScaler) {
  const Tensor w = parameter(reals({1}));
  SGD sgd({w}, {.lr = 0.1, .accumulate = 2});
  LossScaler scaler({.init_scale = 8, .growth_interval = 1});
  for (const double slope : {1.0, 3.0, double{INFINITY}, 1.0, 5.0}) scaler.step(sgd, sum(w * slope));
  sgd.flush();
  EXPECT_TRUE(holds(w, {0.3}));
}

TEST(Optimizer, IsRefusedWithinShapeInference) {
  const Tensor w = parameter(ones({2}));
  Adam adam({w});
  const auto step = [&](const Tensors& x) {
    adam.step(backward(sum(w * x[0])));
    return x;
  };
  EXPECT_ERROR(infer_shapes(step, {{{2}}}), "infer_shapes");
  step({ones({2})});
  EXPECT_TRUE(holds(w, {0.999, 0.999}));
}

}  // namespace
}  // namespace spool::testing
