#include <cmath>
#include <fstream>
#include <sstream>

#include "tests/support/exports.h"

// What the passes do, as the plan shows it.

namespace spool::testing {
namespace {

COMPILE_SUITE(Passes);

int count_of(const std::string& part, const std::string& text) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::string each_call(const PlanReport& plan) { return plan.text.substr(plan.text.find("at every call") + 1); }

/// The plan of a function, which must give what it gives eagerly.
PlanReport plan_of(const std::function<Tensors()>& body, const CompileOptions& options = {}, double tolerance = 1e-5) {
  auto compiled = compile(body, options);
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(compiled(), body(), tolerance));
  return compiled.plan();
}

TEST_P(Passes, ConvolutionBatchNormAndAHandWrittenEluAreTwoKernels) {
  nn::Sequential model(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8));
  model.to(device());
  for (const Tensor& each : model.parameters()) each += randn(each.shape(), on_device()) / 4;
  const Tensor images = randn({2, 3, 9, 9}, on_device());
  model(images);
  model.eval();
  const PlanReport plan = plan_of([&] {
    const NoGrad inference;
    const Tensor x = model(images);
    return Tensors{-0.5 * relu(1 - exp(x)) + relu(x)};
  });
  EXPECT_LE(plan.kernels, 2) << plan.text;
  EXPECT_EQ(count_of("conv2d + batch_norm on", plan.text), 1) << plan.text;
}

TEST_P(Passes, PackedWeightsFollowTheirSourceAndTheThreadCount) {
  nn::Sequential model(nn::Conv2d(3, 32, 1), nn::Conv2d(32, 32, 3), nn::Flatten(),
                       nn::Linear(int64_t{32} * 14 * 14, 70));
  model.to(device());
  const NoGrad inference;
  auto f = compile([&](const Tensor& x) { return model(x); });
  const int threads = get_num_threads();
  for (int call = 0; call < 12; ++call) {
    if (call % 3 == 0) model.parameters()[call / 3 * 2 % 6] *= -2;
    set_num_threads(call == 7 ? 3 : threads);
    const Tensor x = randn({5, 3, 16, 16}, on_device());
    EXPECT_TRUE(near(f(x), model(x), 1e-4)) << call;
  }
}

TEST_P(Passes, WeightsThatKeepChangingAreNotFolded) {
  const Tensor w = parameter(reals({0}));
  const Tensor x = reals({1});
  auto f = compile([&] { return detach(exp(w) * x); });
  for (int call = 0; call < 8; ++call) {
    EXPECT_TRUE(near(f(), exp(w)));
    w += 0.1;
  }
  EXPECT_EQ(count_of("when the weights change", f.plan().text), 0) << f.plan().text;
}

TEST_P(Passes, AReshapeSharesItsInputsBuffer) {
  const Tensor x = randn({4, 6}, on_device());
  const PlanReport plan = plan_of([&] { return Tensors{matmul(x.reshape({3, 8}), x.reshape({8, 3}))}; });
  EXPECT_EQ(plan.kernels, 1);
  EXPECT_EQ(plan.arena_bytes, 0U);
  EXPECT_EQ(count_of("(in0: f32[3, 8], in0: f32[8, 3])", plan.text), 1) << plan.text;
  compile([&] { return x.reshape({24}); })().fill_(1);
  EXPECT_TRUE(holds(sum(x), {24}));
}

TEST_P(Passes, DeadAndRepeatedWorkIsLeftOut) {
  const Tensor x = randn({4, 4}, on_device());
  const PlanReport plan = plan_of([&] {
    static_cast<void>(matmul(x, x.transpose(0, 1)));
    return Tensors{tanh(matmul(x, x)).flatten() + matmul(x, x).flatten() * ones({16}, on_device())};
  });
  EXPECT_EQ(plan.ops, 7);
  EXPECT_EQ(plan.kernels, 2) << plan.text;
}

TEST_P(Passes, TemporariesShareMemory) {
  const Tensor x = randn({64, 64}, on_device()) / 8;
  const PlanReport plan = plan_of([&] {
    Tensor y = x;
    for (int layer = 0; layer < 20; ++layer) y = tanh(matmul(y, x));
    return Tensors{y};
  });
  EXPECT_EQ(plan.arena_bytes, 2 * x.numel() * sizeof(float));
}

TEST_P(Passes, BatchNormAddAndReluFuseInBothDirections) {
  const Tensor x = parameter(randn({4, 8, 5, 5}, on_device()));
  const Tensor shortcut = parameter(randn(x.shape(), on_device()));
  const Tensor seed = randn(x.shape(), on_device());
  const PlanReport plan = plan_of([&] {
    x += 0;  // Or else all of this would be folded into a constant.
    const Tensor y = relu(batch_norm(x, {}, {}, {.training = true}) + shortcut);
    return gradients({y}, {x, shortcut}, {.seeds = {seed}});
  });
  // The write to x, the mean, the variance, the output with the sums that its gradient needs, and the input's gradient.
  int large_kernels = 0;
  std::istringstream lines(plan.text);
  for (std::string line; std::getline(lines, line);) large_kernels += count_of("[4, 8, 5, 5]", line) > 0 ? 1 : 0;
  EXPECT_LE(large_kernels, 5) << plan.text;
}

TEST_P(Passes, ALoopHasOneGradientProductForEachWeight) {
  const Tensor weight = parameter(randn({40, 40}, on_device()) / 8);
  const Tensor start = randn({4, 40}, on_device());
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto body = [&] {
      const Autocast mixed(dtype);
      Tensor h = start;
      for (int step = 0; step < 6; ++step) h = tanh(linear(h, weight));
      return gradients({sum(h)}, {weight});
    };
    const PlanReport plan = plan_of(body, {}, dtype == DType::f32 ? 1e-5 : 2e-2);
    EXPECT_EQ(count_of("[40, 24]", plan.text), 1) << plan.text;
    EXPECT_EQ(count_of("[40, 4]", plan.text), 0) << plan.text;
  }
}

TEST_P(Passes, ProductsOfALoopThatNeedNotWaitBecomeOne) {
  nn::Linear from_input(7, 40);
  nn::Linear from_state(40, 40);
  nn::Linear head(40, 9);
  Tensors all;
  for (nn::Linear* layer : {&from_input, &from_state, &head}) {
    layer->to(device());
    all.insert(all.end(), {layer->weight, layer->bias});
  }
  const Tensor sequence = randn({5, 3, 7}, on_device());
  const PlanReport plan = plan_of([&] {
    Tensor h = zeros({3, 40}, on_device());
    Tensors outputs;
    for (const Tensor& x : unbind(sequence)) outputs.push_back(head(h = tanh(from_input(x) + from_state(h))));
    return gradients({sum(square(stack(outputs)))}, all);
  });
  // What comes before this is done only when the weights change.
  const std::string text = plan.text.substr(plan.text.find("(in"));
  EXPECT_EQ(count_of("f32[7, 40]", text), 1) << text;
  EXPECT_EQ(count_of("f32[40, 9]", text), 1) << text;
  EXPECT_GE(count_of("f32[40, 40]", text), 9) << text;
}

TEST_P(Passes, ALookupInASmallTableGoesAfterItsProduct) {
  const Tensor table = parameter(cat({randn({4, 7}, on_device()), full({1, 7}, NAN, on_device())}));
  nn::Linear layer(7, 11);
  layer.to(device());
  const Tensor tokens = randint(4, {10, 3}, {.device = device()});
  const auto body = [&](const Tensor& indices) {
    const Tensor y = tanh(layer(embedding(indices, table)));
    Tensors results = gradients({sum(y)}, {table, layer.weight, layer.bias});
    results.push_back(y);
    return results;
  };
  const PlanReport plan = plan_of([&] { return body(tokens); });
  if (device() == Device::cpu()) {
    EXPECT_EQ(count_of("f32[30, 7]", plan.text), 0) << plan.text;
  }
  auto compiled = compile(body);
  for (int call = 0; call < 3; ++call) EXPECT_ERROR(compiled(tokens + 2)[0].to_vector<float>(), "index 5");
}

TEST_P(Passes, SmallParametersShareAnOptimizerKernel) {
  nn::Sequential model(nn::Linear(4, 4), nn::Linear(4, 4), nn::Linear(4, 4));
  model.to(device());
  optim::Adam adam(model.parameters());
  const Tensor x = randn({2, 4}, on_device());
  auto step = compile([&] { adam.step(backward(sum(model(x)))); });
  for (int call = 0; call < 5; ++call) step();
  // The CPU updates each while its gradient is in cache.
  EXPECT_EQ(count_of("Adam", step.plan().text), device() == Device::cpu() ? 6 : 1) << step.plan().text;
}

TEST_P(Passes, PlacementCopiesOnlyWhatCrossesDevices) {
  nn::Conv2d first(2, 3, 1);
  nn::BatchNorm2d norm(3);
  nn::Conv2d second(3, 2, 1);
  for (nn::Module* module : std::array<nn::Module*, 3>{&first, &norm, &second}) {
    module->to(device());
    module->eval();
  }
  const Tensor x = randn({2, 2, 4, 4}, on_device());
  const Device other = Device::cpu(2);
  const NoGrad inference;
  const PlanReport by_name =
      plan_of([&] { return Tensors{second(norm(first(x)))}; }, {.placement = {.ops = {{"batch_norm", other}}}});
  EXPECT_EQ(by_name.device_copies, 2) << by_name.text;
  EXPECT_EQ(count_of("batch_norm on cpu:2", each_call(by_name)), 1) << by_name.text;

  auto by_scope = compile([&] {
    const Tensor features = relu(first(x));
    const PlaceOn scope(other);
    return tanh(features) + features;
  });
  EXPECT_TRUE(near(by_scope(), tanh(relu(first(x))) + relu(first(x))));
  EXPECT_EQ(by_scope().device(), device());
  EXPECT_EQ(by_scope.plan().device_copies, 2);
  EXPECT_EQ(count_of("tanh + add on cpu:2", by_scope.plan().text), 1) << by_scope.plan().text;
  EXPECT_ERROR(PlaceOn(other), "PlaceOn", "compiled");
  EXPECT_ERROR(compile(compile([] {}, {.placement = {.fallback = other}}))(), "placement");
}

TEST_P(Passes, AGradientRunsWhereItsOpDid) {
  const Tensor w = parameter(randn({3, 3}, on_device()));
  const CompileOptions options{.placement = {.ops = {{"matmul", device()}}, .fallback = Device::cpu(2)}};
  const PlanReport plan = plan_of([&] { return gradients({sum(tanh(matmul(w, w)))}, {w}); }, options);
  EXPECT_EQ(count_of("matmul' on cpu:2", plan.text), 0) << plan.text;
  EXPECT_EQ(count_of("tanh' on cpu:2", plan.text), 1) << plan.text;
}

TEST(Inspection, APlanPrintsAsTextAndGraphviz) {
  const Tensor x = ones({2, 3});
  auto f = compile([&] { return sum(relu(matmul(x, x.transpose(0, 1))) * 2, 0); });
  EXPECT_ERROR(f.plan(), "none yet");
  f();
  f();
  EXPECT_EQ(f.plan().text,
            "matmul on cpu: (in0: f32[2, 3], in0: f32[3, 2]) -> (t1: f32[2, 2])\n"
            "relu + multiply + sum on cpu: (t1: f32[2, 2], scalar0) -> (out4: f32[1, 2])\n");
  EXPECT_EQ(count_of("kernel0 -> kernel1 [label=\"f32[2, 2]\"];", f.plan().graphviz), 1);
}

TEST(Inspection, ShapesAreInferredWithoutKernelsOrMemory) {
  models::ResNet model = models::resnet20({.num_classes = 7});
  const Profiler profiler;
  const std::size_t used = memory_stats(Device::cpu()).used_bytes;
  const auto results = infer_shapes([&](const Tensors& x) { return Tensors{argmax(model(x[0]), 1), dropout(x[0])}; },
                                    {{{1'000'000, 3, 32, 32}}});
  EXPECT_EQ(results, (std::vector<TensorSpec>{{{1'000'000}, DType::i64}, {{1'000'000, 3, 32, 32}}}));
  EXPECT_TRUE(profiler.events().empty());
  EXPECT_EQ(memory_stats(Device::cpu()).used_bytes, used);
  EXPECT_TRUE(holds(model.bn1.num_batches_tracked, {0}));
  EXPECT_ERROR(infer_shapes([](const Tensors& x) { return Tensors{x[0] * sum(x[0]).item<float>()}; }, {{{2}}}),
               "no values");
}

TEST(Inspection, TheProfilerSeesEagerAndCompiledKernels) {
  const Tensor w = parameter(ones({10, 10}));
  const Tensor x = ones({10, 10});
  auto f = compile([&] { return gradients({sum(exp(w + x))}, {w}); });
  f();
  const Profiler profiler;
  static_cast<void>(matmul(w, w));
  f();
  EXPECT_EQ(profiler.events()[0].name, "matmul");
  EXPECT_EQ(profiler.events()[0].output_bytes, 400U);
  EXPECT_EQ(count_of("exp + exp'", profiler.table()), 1) << profiler.table();
  const std::filesystem::path path = scratch_folder() / "trace.json";
  profiler.save_trace(path);
  EXPECT_EQ(count_of(R"("ph": "X")", (std::ostringstream() << std::ifstream(path).rdbuf()).str()),
            std::ssize(profiler.events()));
}

}  // namespace
}  // namespace spool::testing
