#include "tests/support/testing.h"

// Work and memory that must stay in proportion to the job. Profiles and plans count them, so nothing here is timed.

namespace spool::testing {
namespace {

/// By how much a function raises the memory in use, at most.
std::size_t peak_of(const std::function<void()>& body) {
  reset_peak_memory_stats(Device::cpu());
  const std::size_t before = memory_stats(Device::cpu()).used_bytes;
  body();
  return memory_stats(Device::cpu()).peak_bytes - before;
}

/// The bytes that its kernels write.
std::size_t traffic_of(const std::function<void()>& body) {
  const Profiler profiler;
  body();
  std::size_t bytes = 0;
  for (const Profiler::Event& event : profiler.events()) bytes += event.output_bytes;
  return bytes;
}

constexpr std::size_t kMegabyte = 1 << 20;

TEST(Growth, AttentionIsLinearInTheLength) {
  const Tensor x = parameter(randn({2, 2048, 16}));
  const auto step = [&] {
    return gradients({sum(scaled_dot_product_attention(x, x, x, {.dropout_p = 0.1, .is_causal = true}))}, {x});
  };
  EXPECT_LT(peak_of(step), 12 * kMegabyte);
}

TEST(Growth, OneMatrixForABatchGetsOneGradient) {
  const Tensor weight = parameter(randn({128, 96}));
  const Tensor x = parameter(randn({500, 96, 2}));
  Tensors grads;
  EXPECT_LT(peak_of([&] { grads = gradients({sum(square(matmul(weight, x)))}, {weight, x}); }), 5 * kMegabyte);
  EXPECT_TRUE(matmul(weight, x).is_contiguous());
  EXPECT_TRUE(
      near(grads, gradients({sum(square(matmul(weight.expand({500, 128, 96}).clone(), x)))}, {weight, x}), 1e-5));
}

TEST(Growth, TheTermsOfALongSumDoNotWaitForEachOther) {
  const NoGrad inference;
  const Tensor x = randn({4096, 8});
  const Tensor weights = randn({20, 128, 8});
  const auto total = [&] {
    Tensor sum = zeros({4096, 128});
    for (const Tensor& weight : unbind(weights)) sum = sum + relu(linear(x, weight));
    return sum;
  };
  auto compiled = compile(total, {.plan_at_once = true});
  EXPECT_TRUE(near(compiled(), total(), 1e-6));
  EXPECT_LE(compiled.plan().arena_bytes, 4 * 2 * kMegabyte);
}

TEST(Growth, RowsThatAreWrittenOneByOneCostARowEach) {
  const Tensor step = parameter(randn({64}));
  const auto fill = [&](int64_t rows) {
    const Tensor out = zeros({rows, 64});
    for (int64_t row = 0; row < rows; ++row) out[row].copy_(step * row);
    EXPECT_TRUE(near(gradients({sum(out)}, {step})[0], full({64}, static_cast<double>(rows * (rows - 1)) / 2)));
  };
  EXPECT_LT(traffic_of([&] { fill(400); }), 11 * traffic_of([&] { fill(40); }));
}

TEST(Growth, ManyLookupsShareOneGradient) {
  const Tensor table = parameter(randn({20'000, 16}));
  Tensor total = zeros({});
  for (int64_t row = 0; row < 30; ++row) total = total + sum(embedding(tensor({row / 2, int64_t{7}}), table));
  Tensor grad;
  EXPECT_LT(peak_of([&] { grad = gradients({total}, {table})[0]; }), 2 * kMegabyte);
  EXPECT_TRUE(holds(grad.select(1, 3).slice(0, 6, 16), {2, 32, 2, 2, 2, 2, 2, 2, 2, 0}, 0));
}

TEST(Growth, CompiledSgdTouchesOnlyTheRowsThatWereLookedUp) {
  const Tensor start = randn({5000, 12});
  const std::array tables{parameter(start.clone()), parameter(start.clone())};
  for (const optim::SGDOptions& options :
       {optim::SGDOptions{.lr = 0.1}, optim::SGDOptions{.lr = 0.1, .clip_value = 0.5},
        optim::SGDOptions{.lr = 0.1, .weight_decay = 0.1}}) {
    std::array optimizers{optim::SGD({tables[0]}, options), optim::SGD({tables[1]}, options)};
    const auto step = [&](int which, const Tensor& first, const Tensor& second) {
      optimizers[which].step(backward(sum(embedding(first, tables[which]) * embedding(second, tables[which]))));
    };
    auto compiled = compile(step, {.plan_at_once = true});
    for (int call = 0; call < 3; ++call) {
      const Tensor first = randint(40, {100});
      const Tensor second = randint(80, {100});
      step(0, first, second);
      compiled(1, first, second);
      EXPECT_TRUE(near(tables[1], tables[0], 1e-5));
    }
    EXPECT_EQ(compiled.plan().kernels > 10, options.weight_decay == 0) << compiled.plan().text;
  }
}

}  // namespace
}  // namespace spool::testing
