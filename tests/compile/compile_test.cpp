#include <cmath>
#include <stdexcept>
#include <thread>

#include "tests/support/exports.h"

// A compiled function means what its body means. Most tests call it often enough to run op by op, by a new plan, and by
// a replayed one.

namespace spool::testing {
namespace {

COMPILE_SUITE(Compile);

TEST_P(Compile, AHostVariableSetsTheRate) {
  const Tensor w = parameter(reals({1}));
  double rate = 0.1;
  optim::SGD sgd({w}, {.lr = [&](int64_t) { return rate; }});
  auto step = compile([&] { sgd.step(backward(sum(w))); });
  step();
  rate = 0.01;
  step();
  EXPECT_TRUE(holds(w, {0.89}));
  for (const double next : {0.01, 0.02, 0.03, 0.04}) {
    rate = next;
    step();
  }
  EXPECT_TRUE(holds(w, {0.79}));
  EXPECT_EQ(step.stats().plans_built, 1);
  EXPECT_EQ(step.plan().is_one_launch, device() != Device::cpu());
}

TEST_P(Compile, ArgumentsMayShareMemory) {
  auto f = compile([](const Tensor& a, const Tensor& b) {
    a += 1;
    return b * 10;
  });
  for (int call = 0; call < 4; ++call) {
    const Tensor x = reals({1, 2});
    EXPECT_TRUE(holds(f(x, reals({5, 6})), {50, 60}));
    EXPECT_TRUE(holds(f(x, x), {30, 40}));
    EXPECT_TRUE(holds(x, {3, 4}));
  }
}

TEST_P(Compile, BranchesShapesAndReadsBehaveAsInEagerCode) {
  const auto body = [](const Tensor& x, bool doubled) {
    const Tensor y = doubled ? x * 2 : x + 2;
    return sum(y).item<float>() > 7 ? -y : y;
  };
  auto f = compile(body);
  for (int call = 0; call < 24; ++call) {
    const Tensor x = ones({1 + call % 4}, on_device());
    EXPECT_TRUE(near(f(x, call % 3 == 0), body(x, call % 3 == 0), 0));
  }
}

TEST_P(Compile, ResultsOutliveLaterCallsAndKeepTheirHistory) {
  const Tensor w = parameter(reals({2}));
  auto f = compile([&](const Tensor& x) { return sum(square(w * x)); });
  Tensors results;
  for (int call = 1; call <= 5; ++call) results.push_back(f(reals({1.0 * call})));
  EXPECT_TRUE(holds(stack(results), {4, 16, 36, 64, 100}));
  EXPECT_TRUE(holds(gradients({results[3]}, {w})[0], {64}));
}

TEST_P(Compile, FoldedBatchNormFollowsTrainingModesAndFreezing) {
  nn::Sequential model(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3));
  model.to(device());
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  const Tensor x = randn({4, 2, 5, 5}, on_device());
  const auto infer = [&] {
    const NoGrad inference;
    return model(x);
  };
  auto compiled_infer = compile(infer);
  auto train = compile([&] { sgd.step(backward(mean(square(model(x) - 1)))); });
  for (int round = 0; round < 4; ++round) {
    model.eval();
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(compiled_infer(), infer(), 1e-5));
    EXPECT_EQ(compiled_infer.plan().kernels, 1);
    model.train();
    if (round == 2) model.modules()[1]->freeze();
    const Tensor before = cat({model.parameters()[1], model.parameters()[3]});
    train();
    const Tensor change = abs(cat({model.parameters()[1], model.parameters()[3]}) - before);
    EXPECT_GT(max(change.slice(0, 3)).item<float>(), 0);
    EXPECT_TRUE(round < 2 || holds(change.slice(0, 0, 3), {0, 0, 0}, 0));
  }
}

TEST_P(Compile, DropoutDrawsTheMasksOfEagerCode) {
  const Tensor x = ones({50}, on_device());
  const auto body = [&] { return dropout(x) * 3; };
  const auto five_of = [](auto function) {
    manual_seed(4);
    return Tensors{function(), function(), function(), function(), function()};
  };
  const Tensors masks = five_of(compile(body));
  EXPECT_TRUE(near(masks, five_of(body), 0));
  EXPECT_FALSE(near(masks[3], masks[4]));
}

TEST_P(Compile, FusionKeepsRoundingAndNaN) {
  const auto body = [](const Tensor& x) {
    const auto lost_in = [&](DType dtype) { return x - (x * 1).to(dtype).to(DType::f32); };
    return Tensors{lost_in(DType::bf16), lost_in(DType::f16), lost_in(DType::boolean), relu(matmul(x, x) * NAN)};
  };
  auto f = compile(body);
  const Tensor x = reals({1.001, 7e4, 0, -2.7}, {2, 2});
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(f(x), body(x), 0));
}

TEST_P(Compile, WhatCameBeforeAnExceptionStillHappens) {
  const Tensor count = reals({0});
  auto f = compile([&](int64_t size) {
    count += 1;
    if (size == 0) throw std::invalid_argument("none");
    return ones({2}, on_device()) + ones({size}, on_device());
  });
  for (int call = 0; call < 3; ++call) {
    EXPECT_THROW(f(0), std::invalid_argument);
    EXPECT_ERROR(f(3), "add", "[2] and [3]");
    EXPECT_TRUE(holds(f(2), {2, 2}));
  }
  EXPECT_TRUE(holds(count, {9}));
}

TEST_P(Compile, TrainingGoesOnAfterBadDataOrALackOfMemory) {
  nn::Linear model(3, 2);
  model.to(device());
  optim::Adam adam(model.parameters(), {.lr = 0.1});
  const Tensor x = randn({2, 3}, on_device());
  auto step = compile([&](const Tensor& labels) {
    Tensor loss = cross_entropy(model(x), labels);
    adam.step(backward(loss));
    return loss;
  });
  float loss = 0;
  for (int call = 0; call < 30; ++call) {
    if (call % 10 == 0) {
      EXPECT_ERROR(step(integers({0, 9})).item<float>(), "target 9");
    }
    loss = step(integers({0, 1})).item<float>();
  }
  EXPECT_LT(loss, 0.1);
  EXPECT_ERROR(compile([] { return zeros({int64_t{1} << 55}, on_device()); })(), "out of memory");
}

TEST_P(Compile, ModelsTrainAsTheyDoEagerly) {
  const auto trained = [](bool compiled) {
    manual_seed(0);
    models::ResNet resnet({.depths = {1, 1}, .width = 4}, {.num_classes = 3});
    nn::LSTM lstm(3, 5, {.num_layers = 2, .dropout = 0.2});
    for (nn::Module* module : std::array<nn::Module*, 2>{&resnet, &lstm}) {
      module->to(DType::f64);
      module->to(device());
    }
    Tensors all = resnet.parameters();
    for (const Tensor& each : lstm.parameters()) all.push_back(each);
    optim::Adam adam(all, {.lr = optim::cosine(0.01, 6), .eps = 1e-3, .clip_norm = 0.5});
    nn::LSTM::State state;
    const auto body = [&](const Tensor& images) {
      const auto result = lstm(resnet(images).reshape({3, 2, 3}), state);
      state = detach(result.state());
      adam.step(backward(cross_entropy(result.output.flatten(0, 1), integers({0, 1, 2, 3, 4, 0}))));
    };
    auto step = compile(body);
    for (int call = 0; call < 7; ++call) {
      const Tensor images = randn({6, 3, 16, 16}, on_device(DType::f64));
      compiled ? step(images) : body(images);
    }
    EXPECT_TRUE(!compiled || step.plan().is_one_launch == (device() != Device::cpu()));
    for (const auto& [name, buffer] : resnet.named_buffers()) all.push_back(buffer);
    return all;
  };
  EXPECT_TRUE(near(trained(true), trained(false), 1e-9));
}

TEST_P(Compile, CopiesFromAndToTheHostLeaveOneLaunch) {
  const Tensor w = parameter(reals({1, 2}));
  optim::SGD sgd({w}, {.lr = 0.5});
  auto step = compile([&](const Tensor& x, const Tensor& y) {
    const Tensor scaled = w * (x / 2).to(device());
    const Tensor seen = sum(scaled).to(Device::cpu()) + 1;
    const Tensor target = y.to(device());
    sgd.step(backward(sum(scaled * target)));
    return Tensors{seen, target};
  });
  for (int call = 0; call < 6; ++call) {
    const Tensor before = detach(w).to(Device::cpu()).clone();
    const Tensors results = step(full({2}, 2.0 * call), full({2}, 1.0 + call));
    EXPECT_TRUE(near(results, {sum(before) * call + 1, full({2}, 1.0 + call)}));
    EXPECT_TRUE(near(w, before - 0.5 * call * (1 + call)));
  }
  EXPECT_EQ(step.plan().is_one_launch, device() != Device::cpu());
}

TEST_P(Compile, WorkOnTheHostBetweenTwoRunsOnTheDevice) {
  auto f = compile([](const Tensor& x) {
    const Tensor kept = x + 1;
    kept += (kept.to(Device::cpu()) * 10).to(device());
    return kept;
  });
  for (int call = 0; call < 5; ++call) EXPECT_TRUE(holds(f(reals({1.0 * call})), {11.0 * (call + 1)}));
}

TEST_P(Compile, ASteadyStepAsksTheSystemForNoMemory) {
  nn::Sequential model(nn::Linear(8, 64), nn::ReLU(), nn::Linear(64, 1));
  model.to(device());
  optim::Adam adam(model.parameters());
  auto step = compile([&](const Tensor& x) { adam.step(backward(mean(model(x)))); });
  const auto allocations_after_some_steps = [&] {
    for (int call = 0; call < 8; ++call) step(randn({16, 8}, on_device()));
    return memory_stats(device()).system_allocations;
  };
  const int64_t warm = allocations_after_some_steps();
  EXPECT_EQ(allocations_after_some_steps(), warm);
}

TEST_P(Compile, TheCacheIsBoundedAndNewShapesGetNoPlan) {
  auto f = compile([](const Tensor& x) { return sum(x * x); }, {.cache_bytes = 50'000});
  for (int size = 1; size <= 200; ++size) EXPECT_TRUE(holds(f(ones({size}, on_device())), {1.0 * size}));
  EXPECT_EQ(f.stats().plans_built, 0);
  for (int call = 0; call < 600; ++call)
    EXPECT_TRUE(holds(f(ones({1 + call / 3}, on_device())), {1.0 + std::floor(call / 3.0)}));
  EXPECT_GT(f.stats().plans_built, 100);
  EXPECT_LE(f.stats().cached_bytes, 50'000U);
}

TEST_P(Compile, NestsExportsAndServesTwoThreads) {
  auto inner = compile([](const Tensor& x) { return relu(x) + 1; });
  auto outer = compile([&](const Tensor& x) { return inner(x) * 2; });
  const auto use = [&](double value) {
    for (int call = 0; call < 20; ++call) EXPECT_TRUE(holds(outer(reals({-1, value})), {2, 2 * value + 2}));
  };
  std::thread other(use, 5);
  use(7);
  other.join();
  EXPECT_EQ(outer.plan().kernels, 1);
  Export exported("compiled");
  onnx::save(exported.model(), outer, {reals({0, 0})});
  exported.expect({reals({-1, 3})}, {reals({2, 8})});
}

TEST(LongCompile, AVeryLongRecordRunsInParts) {
  auto f = compile([](Tensor x) {
    for (int link = 0; link < 60'000; ++link) x = x + 1;
    return x;
  });
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(f(zeros({2})), {60'000, 60'000}, 0));
}

}  // namespace
}  // namespace spool::testing
