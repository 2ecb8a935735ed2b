#include <thread>

#include "tests/ops/table/op_table.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Recomputing);

using Function = std::function<Tensor(const Tensor&)>;

Tensor slope_of(const Tensor& y, const Tensor& x) { return gradients({sum(y)}, {x})[0]; }

void draw_on_another_thread() {
  std::thread([] { static_cast<void>(rand({100})); }).join();
}

TEST_P(Recomputing, DrawsOfOtherThreadsDoNotChangeItsNumbers) {
  const Function noisy = [](const Tensor& x) {
    draw_on_another_thread();
    const Tensor dropped = dropout(x);
    draw_on_another_thread();
    return dropped * randn_like(x);
  };
  const Function nested = [&](const Tensor& x) { return noisy(recompute_in_backward(noisy, noisy(x))); };
  const Function with_own_generator = [&](const Tensor& x) {
    const Tensor first = noisy(x);
    const LocalRandom own({.seed = 5});
    return noisy(first);
  };
  const Tensor w = parameter(ones({256}, on_device()));
  for (const Function& function : {noisy, nested, with_own_generator}) {
    // The function is linear, so its value at 1 is its slope.
    const Tensor y = recompute_in_backward(function, w);
    EXPECT_TRUE(near(slope_of(y, w), y, 1e-5));
  }
}

TEST_P(Recomputing, LeavesTheGeneratorWhereAPlainCallDoes) {
  const Tensor w = parameter(ones({64}, on_device()));
  const Function drop = [](const Tensor& x) { return dropout(x); };
  const Tensors plain{slope_of(drop(w), w), rand({4})};
  manual_seed(0);
  EXPECT_TRUE(near({slope_of(recompute_in_backward(drop, w), w), rand({4})}, plain, 0));
}

TEST_P(Recomputing, WritesToItsInputOnce) {
  const Function doubled = [](const Tensor& h) { return tanh(h *= 2); };
  const Function through_a_view = [](const Tensor& h) {
    h[0] *= 2;
    return tanh(h);
  };
  const Function in_two_steps = [](const Tensor& h) { return tanh((h *= 4) /= 2); };
  const Function nested = [&](const Tensor& h) { return recompute_in_backward(doubled, h); };
  const Tensor w = parameter(reals({0.25}));
  for (const Function& function : {doubled, through_a_view, in_two_steps, nested}) {
    const Tensor h = w * 1;
    EXPECT_TRUE(holds(slope_of(recompute_in_backward(function, h), w), {1.572895}));
    EXPECT_TRUE(holds(h, {0.5}));
  }
  const Function on_its_own_tensor = [&](const Tensor& h) { return recompute_in_backward(doubled, h * 1); };
  EXPECT_TRUE(holds(slope_of(recompute_in_backward(on_its_own_tensor, w), w), {1.572895}));
}

TEST_P(Recomputing, MovesCapturedStateOnce) {
  const Tensor w = parameter(reals({2}));
  const Tensor calls = zeros({}, on_device());
  const Tensor average = reals({10});
  const Tensor penalty = zeros({}, on_device());
  const Function block = [&](const Tensor& x) {
    calls += 1;
    average.copy_(0.5 * average + 0.5 * detach(x));
    penalty += sum(square(x));
    return reals({3}) *= x;
  };
  const Tensor y = recompute_in_backward(block, recompute_in_backward(block, w));
  EXPECT_TRUE(holds(slope_of(y + penalty, w), {9 + 4 + 36}));
  EXPECT_TRUE(holds(stack({calls, average[0], penalty}), {2, 6, 40}));
}

TEST_P(Recomputing, RefusesAValueThatWasOverwrittenAfterItWasRead) {
  const Tensor w = parameter(reals({0.25}));
  const Function writes_its_input = [](const Tensor& h) {
    const Tensor before = sin(h + 1);
    return before * (h *= 2);
  };
  EXPECT_ERROR(slope_of(recompute_in_backward(writes_its_input, w * 1), w), "changed in place");
  const Function writes_what_is_saved = [](const Tensor& x) {
    const Tensor y = tanh(x);
    detach(y) *= 2;
    return y;
  };
  EXPECT_ERROR(slope_of(recompute_in_backward(writes_what_is_saved, w), w), "tanh", "changed in place");
}

TEST_P(Recomputing, NoticesWhatItCapturedByReferenceChanging) {
  const Tensor w = parameter(reals({0.5}));
  const Tensors weights{parameter(reals({2})), parameter(reals({3}))};
  const Tensor table = reals({1, 2});
  Tensor mask = reals({1});
  int layer = 0;
  int row = 0;
  double scale = 1;
  nn::Dropout drop;
  const Function block = [&](const Tensor& x) {
    return sin(drop(x * weights[layer]) + exp(mask * scale) + table[row]);
  };
  for (const std::function<void()>& change :
       std::vector<std::function<void()>>{[&] { layer = 1; }, [&] { row = 1; }, [&] { scale = 2; },
                                          [&] { mask = reals({0}); }, [&] { drop.eval(); }}) {
    const Tensor y = recompute_in_backward(block, w);
    change();
    EXPECT_ERROR(slope_of(y, w), "recompute_in_backward", "second time");
  }
  const Function rebinds = [&](const Tensor& x) { return sin(x * (mask = mask + 1)); };
  EXPECT_ERROR(slope_of(recompute_in_backward(rebinds, w), w), "second time");
}

TEST(RecomputingOnBorrowedMemory, NoticesThatItHasChanged) {
  const Tensor w = parameter(ones({1}));
  float factor = 2;
  const Function block = [&](const Tensor& x) { return x * from_blob(&factor, {1}); };
  EXPECT_TRUE(holds(slope_of(recompute_in_backward(block, w), w), {2}));
  const Tensor y = recompute_in_backward(block, w);
  factor = 5;
  EXPECT_ERROR(slope_of(y, w), "recompute_in_backward", "second time");
}

TEST_P(Recomputing, MayCacheAndLog) {
  const Tensor w = parameter(reals({0.5, 1}));
  Tensor cached;
  std::vector<float> log;
  const Function block = [&](const Tensor& x) {
    if (!cached.defined()) cached = arange(2, on_device()) + 2;
    log.push_back(sum(detach(x) * std::ssize(log)).item<float>());
    return sin(x * cached);
  };
  const Tensor slope = slope_of(recompute_in_backward(block, w), w);
  EXPECT_TRUE(near(slope, slope_of(block(w), w), 0));
}

TEST_P(Recomputing, AParameterThatItOnlyReadsIsYieldedAfterIt) {
  const Tensor w = parameter(reals({0}));
  const Tensor shift = parameter(reals({0}));
  const Tensor y = recompute_in_backward([&](const Tensor& x) { return sin(x + detach(shift)); }, w);
  for (auto [param, grad] : backward(sum(y + shift))) param -= grad;
  EXPECT_TRUE(holds(cat({w, shift}), {-1, -1}));
}

TEST_P(Recomputing, CannotBeDifferentiatedFromWithin) {
  const Tensor w = parameter(reals({1}));
  EXPECT_ERROR(recompute_in_backward([](const Tensor& x) { return slope_of(sin(x), x); }, w), "until it has returned");
}

TEST_P(Recomputing, AnImportedModelGivesThePlainGradients) {
  onnx::Model model = onnx::load(test_file("onnx/loop.onnx"));
  model.to(device());
  const Tensor y = recompute_in_backward([&](const Tensor& x) { return model({x})[0]; }, reals({1, 1}));
  EXPECT_TRUE(holds(slope_of(y, model.parameters()[0]), {80, 405}));
}

Tensor make_input(const InputSpec& spec, Device device) {
  Shape shape = spec.shape;
  std::ranges::replace(shape, kBatch, 3);
  if (spec.kind == InputSpec::Kind::index) return randint(spec.limit, shape, {.device = device});
  if (spec.kind == InputSpec::Kind::length) return randint(spec.limit, shape, {.device = device}) + 1;
  return parameter(rand(shape, {.device = device}) + 0.5);
}

TEST_P(Recomputing, EveryOpGivesThePlainGradients) {
  for (const auto family :
       {elementwise_rows, shape_rows, reduction_rows, loss_rows, network_rows, spatial_rows, layer_rows}) {
    for (const OpRow& row : family()) {
      if ((row.flags & kNoGradient) != 0) continue;
      const Subject subject = row.make();
      if (subject.module) subject.module->to(device());
      Tensors wanted = subject.module ? subject.module->parameters() : Tensors();
      Tensors inputs;
      for (const InputSpec& spec : row.inputs) {
        if (inputs.emplace_back(make_input(spec, device())).requires_grad()) wanted.push_back(inputs.back());
      }
      const auto grads = [&](bool recomputes) {
        manual_seed(1);
        Tensors outputs = recomputes ? recompute_in_backward(subject.function, inputs) : subject.function(inputs);
        std::erase_if(outputs, [](const Tensor& output) { return !output.requires_grad(); });
        for (Tensor& output : outputs) output = sum(output * weights_like(output));
        return gradients(outputs, wanted);
      };
      const Tensors recomputed = grads(true);
      EXPECT_TRUE(near(recomputed, grads(false))) << row;
    }
  }
}

}  // namespace
}  // namespace spool::testing
