#include "tests/support/testing.h"

// Where deferring or rewriting ops could change what a program means: memory that the body touches itself, errors that
// it catches, and values that are not finite.

namespace spool::testing {
namespace {

constexpr int kCalls = 4;  // Op by op, by a new plan, and replayed.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

COMPILE_SUITE(CompiledMeaning);

/// Where an error in the data throws at the op.
SUITE_ON(CompiledErrors, Device::cpu(), Device::cpu(1));

TEST_P(CompiledMeaning, BorrowedMemoryIsReadAndWrittenWhenEagerCodeWould) {
  auto f = compile([] {
    std::vector<float> buffer(16);
    Tensor total = zeros({}, on_device());
    for (const float value : {1.0F, 2.0F, 3.0F}) {
      std::ranges::fill(buffer, value);
      total = total + mean(from_blob(buffer.data(), {16}).clone().to(device()));
    }
    from_blob(buffer.data(), {16}).copy_((total * 2).to(Device::cpu()));
    return total + buffer[5];
  });
  for (int call = 0; call < kCalls; ++call) EXPECT_TRUE(holds(f(), {18}));
}

TEST(CompiledRawWrites, ReachPackedWeightsThroughNewAndOldPointers) {
  const Tensor weight = parameter(ones({64, 64}));
  const Tensor x = ones({4, 64});
  float* kept = nullptr;
  auto f = compile([&](float next, bool asks_again) {
    const NoGrad inference;
    Tensor y = mean(linear(x, weight));
    if (next != 0) std::fill_n(asks_again ? kept = weight.mutable_data<float>() : kept, weight.numel(), next);
    return y;
  });
  for (int call = 0; call < kCalls; ++call) EXPECT_TRUE(holds(f(0, false), {64}));
  for (int call = 1; call <= 2 * kCalls; ++call) EXPECT_TRUE(holds(f(call + 1.0F, call <= kCalls), {64.0 * call}));
  std::fill_n(kept, weight.numel(), -1.0F);
  EXPECT_TRUE(holds(f(0, false), {-64}));
}

TEST(CompiledRawReads, SeeEachWriteAsItIsMade) {
  const Tensor count = zeros({4});
  const float* seen = count.data<float>();
  auto f = compile([&] { return count += 1, *seen; });
  for (int call = 1; call <= kCalls; ++call) EXPECT_EQ(f(), call);
}

/// Weights, a moving average that the step rebinds, and an optimizer.
struct Training {
  explicit Training(Device device) : x(ones({2, 3}, {.device = device})), weight(parameter(x * 0.5)) {}

  void step(const Tensor& labels) {
    count += 1;
    adam.step(backward(cross_entropy(x * weight, labels)));
    average = lerp(average, detach(weight), 0.1);
  }

  Tensor x;
  Tensor weight;
  Tensor count = zeros_like(x);
  Tensor average = ones_like(x);
  optim::Adam adam{{weight}, {.lr = optim::exponential(0.1, 0.5)}};
};

TEST_P(CompiledErrors, ABadLabelThatWasGivenEndsTheStepAtItsOp) {
  Training eager(device());
  Training compiled(device());
  auto step = compile([&](const Tensor& bytes) { compiled.step(bytes.to(DType::i64) - 1); });
  for (int call = 0; call < 12; ++call) {
    const Tensor bytes = integers({1, call % 4 == 0 ? 9 : 2}).to(DType::u8);
    if (call % 4 == 0) {
      EXPECT_ERROR(eager.step(bytes.to(DType::i64) - 1), "target 8");
      EXPECT_ERROR(step(bytes), "target 8");
    } else {
      eager.step(bytes.to(DType::i64) - 1);
      step(bytes);
    }
    EXPECT_TRUE(near({compiled.weight, compiled.average, compiled.count}, {eager.weight, eager.average, eager.count}));
    EXPECT_EQ(compiled.adam.completed_steps(), eager.adam.completed_steps());
  }
}

TEST_P(CompiledErrors, SoDoesAnyBadDataThatFollowsFromWhatWasGiven) {
  const Tensor w = parameter(reals({0.5, -0.5}, {1, 2}));
  const auto computed = [&] { return (detach(w)[0] * 8).to(DType::i64); };
  const std::vector<std::function<Tensor(const Tensor&)>> uses{
      [&](const Tensor& given) { return binary_cross_entropy(sigmoid(w), given.expand({1, 2})); },
      [&](const Tensor& given) { return binary_cross_entropy(sigmoid(w), (given / 2).expand({1, 2})); },
      [&](const Tensor& given) { return cross_entropy(w, given.to(DType::i64)); },
      [&](const Tensor& given) { return cross_entropy(w, argmax(arange(4, on_device()) == given.unsqueeze(1), 1)); },
      [&](const Tensor& given) { return floor_divide(computed(), given.to(DType::i64) - 3); }};
  for (const auto& use : uses) {
    Tensor count = reals({0});
    auto f = compile([&](const Tensor& given) {
      Tensor result = use(given);
      count = count + 1;
      return result;
    });
    for (int call = 0; call < kCalls; ++call) {
      EXPECT_THROW(f(reals({3})), Error);
      EXPECT_TRUE(near(f(reals({1})), use(reals({1}))));
    }
    EXPECT_TRUE(holds(count, {kCalls}));
  }
}

TEST_P(CompiledErrors, AfterABadLabelThatWasComputedOnlyTheResultsThatFollowAreMissing) {
  Training eager(device());
  Training compiled(device());
  Tensor before;
  auto step = compile([&](const Tensor& labels) {
    before = compiled.count * 2;
    compiled.step((labels * 2 + detach(compiled.weight).select(1, 0) * 0).to(DType::i64));
  });
  for (int call = 0; call < 12; ++call) {
    const Tensor labels = reals({0, call % 4 == 0 ? 4.0 : 1.0});
    const Tensor average = compiled.average;
    if (call % 4 == 0) {
      EXPECT_ERROR(eager.step((labels * 2).to(DType::i64)), "target 8");
      EXPECT_ERROR(step(labels), "target 8");
      EXPECT_ERROR(sum(compiled.average), "has no values");
      compiled.average = average;
    } else {
      eager.step((labels * 2).to(DType::i64));
      step(labels);
    }
    EXPECT_TRUE(near({compiled.weight, compiled.count, before}, {eager.weight, eager.count, eager.count * 2 - 2}));
    EXPECT_EQ(compiled.adam.completed_steps(), eager.adam.completed_steps());
  }
}

TEST_P(CompiledMeaning, ACheckIsMadeThoughNobodyReadsItsOp) {
  const Tensor p = parameter(reals({0.75}));
  const Tensor rows = reals({3});
  const std::vector<std::pair<std::function<Tensor()>, std::string>> cases{
      {[&] { return gradients({binary_cross_entropy(p * 2, reals({1}))}, {p})[0]; }, "not a probability"},
      {[&] { return scatter_add(rows, 0, (rows + 1).to(DType::i64), rows), rows + 1; }, "out of range"},
      {[&] { return floor_divide(integers({1}), (rows * 0).to(DType::i64)), rows + 1; }, "divided by zero"}};
  for (const auto& [body, cause] : cases) {
    auto f = compile(body);
    for (int call = 0; call < kCalls; ++call) EXPECT_ERROR(f().item<float>(), cause);
  }
}

TEST_P(CompiledMeaning, RegroupedLookupsKeepWhatIsNotFiniteWhereItBelongs) {
  const Tensor index = integers({0, 1, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0});
  for (const auto& [row, in_weight] : {std::pair{0, false}, {2, false}, {0, true}}) {
    const Tensor table = parameter(ones({3, 2}, on_device()));
    const Tensor weight = parameter(ones({2, 2}, on_device()));
    (in_weight ? weight : table)[row].copy_(reals({NAN, kInfinity}));
    const auto body = [&] {
      const Tensor rows = index_select(table, 0, index);
      Tensors results = gradients({sum(matmul(rows, weight))}, {table, weight});
      results.push_back(matmul(ones({1, 12}, on_device()), detach(rows)));
      return results;
    };
    auto f = compile(body);
    for (int call = 0; call < kCalls; ++call) EXPECT_TRUE(near(f(), body())) << row << in_weight;
  }
}

TEST_P(CompiledMeaning, AScaleIsNotFoldedIntoAWeightThatWouldOverflow) {
  for (const auto& [dtype, large] : {std::pair{DType::f16, 300.0}, {DType::f32, 1e30}}) {
    const Tensor weight = parameter(reals({large}, {1, 1, 1, 1}, dtype));
    const auto body = [&, large = large](const Tensor& x) {
      const NoGrad inference;
      return conv2d(x, weight) * large;
    };
    const Tensor x = reals({0.3 / large}, {1, 1, 1, 1}, dtype);
    auto f = compile(body);
    for (int call = 0; call < kCalls; ++call) EXPECT_TRUE(holds(f(x), {0.3 * large}, 2e-3)) << dtype;
  }
}

TEST_P(CompiledMeaning, ASumOfF16GradientsDoesNotOverflow) {
  const Tensor weight = parameter(zeros({8, 8}, on_device()));
  const Tensor x = full({1, 8}, 30000.0, on_device());
  const auto body = [&] {
    const Autocast mixed(DType::f16);
    Tensors sums;
    for (int use = 1; use <= 4; ++use) sums.push_back(sum(matmul(x + 16 * use, weight).to(DType::f32)));
    return gradients({sum(stack(sums))}, {weight})[0];
  };
  auto f = compile(body);
  for (int call = 0; call < kCalls; ++call) EXPECT_TRUE(near(f(), body()));
}

TEST_P(CompiledMeaning, OnePlanServesEveryRowOfACache) {
  const auto body = [](const Tensor& cache, const Tensor& y, int64_t row) {
    cache.slice(0, row, row + 1).copy_(y);
    cache.select(1, row % 3) += 1;
    const Tensor scores = matmul(cache, y.transpose(0, 1));
    return scores + scores[row].expand({8, 1});
  };
  auto f = compile(body);
  const Tensor cache = zeros({8, 3}, on_device());
  const Tensor twin = cache.clone();
  for (int call = 0; call < 24; ++call) {
    const Tensor y = randn({1, 3}, on_device());
    EXPECT_TRUE(near(f(cache, y, call % 8), body(twin, y, call % 8), 1e-5));
  }
  EXPECT_TRUE(near(cache, twin));
  EXPECT_EQ(f.stats().plans_built, 1);
  EXPECT_EQ(f.stats().unplanned_runs, 1);
}

}  // namespace
}  // namespace spool::testing
