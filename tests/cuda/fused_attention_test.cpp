#include "tests/cuda/support.h"

namespace spool::testing {
namespace {

/// The output, and the gradients for the queries, keys and values, which are [batch, length, heads, features].
Tensors attend(Tensors inputs, const AttentionOptions& options, Device device, DType dtype) {
  for (Tensor& input : inputs) input = parameter(input.to(dtype).to(device));
  AttentionOptions there = options;
  if (options.attn_mask.defined()) there.attn_mask = options.attn_mask.to(device);
  manual_seed(2);
  const Tensor output = scaled_dot_product_attention(inputs[0].transpose(1, 2), inputs[1].transpose(1, 2),
                                                     inputs[2].transpose(1, 2), there);
  Tensors results = gradients({output}, inputs, {.seeds = {weights_like(output)}});
  results.push_back(output);
  return results;
}

Tensors random_inputs(const Shape& queries, const Shape& keys) {
  return {randn(queries).to(DType::bf16), randn(keys).to(DType::bf16), randn(keys).to(DType::bf16)};
}

AssertionResult follows_the_cpu(const Tensors& inputs, const AttentionOptions& options, DType dtype, double tolerance) {
  return near(attend(inputs, options, kGpu, dtype), attend(inputs, options, Device::cpu(), DType::f32), tolerance);
}

constexpr int64_t kLaunchesOfBlocks = 30;

/// Also compares the results with the CPU's.
int64_t launches_with_groups() {
  const Tensors inputs = random_inputs({2, 100, 4, 16}, {2, 128, 2, 16});
  const AttentionOptions options{.is_causal = true, .enable_gqa = true};
  EXPECT_TRUE(follows_the_cpu(inputs, options, DType::bf16, 2e-2));
  return cost_of([&] { attend(inputs, options, kGpu, DType::bf16); }).launches;
}

TEST(FusedAttention, CudnnFollowsTheCpu) { EXPECT_LT(launches_with_groups(), kLaunchesOfBlocks); }
TEST(WithWrongAttention, BlocksTakeOver) { EXPECT_GE(launches_with_groups(), kLaunchesOfBlocks); }

TEST(FusedAttention, BlocksFollowTheCpu) {
  // Some queries of a head, and then some heads of a batch.
  for (const auto& [heads, length] : {std::pair{1, 1101}, {3, 701}}) {
    const AttentionOptions options{.attn_mask = rand({heads, 1, length}) < 0.9, .dropout_p = 0.25, .is_causal = true};
    EXPECT_TRUE(
        follows_the_cpu(random_inputs({1, length, heads, 4}, {1, length, heads, 4}), options, DType::f32, 1e-5));
  }
}

/// Of a forward and a backward pass.
simulator::Counts cost_of_attention(int64_t length, DType dtype, const AttentionOptions& options) {
  const Tensor x = parameter(zeros({2, 4, length, 64}, {dtype, kGpu}));
  const auto both_passes = [&] {
    return gradients({scaled_dot_product_attention(x, x, x, options)}, {x}, {.seeds = {x}});
  };
  both_passes();
  reset_peak_memory_stats(kGpu);
  simulator::Counts cost = cost_of(both_passes);
  cost.peak_bytes = static_cast<int64_t>(memory_stats(kGpu).peak_bytes);
  return cost;
}

TEST(WithoutArithmeticAttention, TakesMemoryLinearInTheLength) {
  const AttentionOptions options{.dropout_p = 0.1};
  EXPECT_LE(cost_of_attention(4096, DType::f32, options).peak_bytes,
            4.1 * cost_of_attention(1024, DType::f32, options).peak_bytes);
}

TEST(WithoutArithmeticAttention, IsOneCallOfCudnnEachWay) {
  for (const auto& [dtype, is_causal] : {std::pair{DType::bf16, true}, {DType::f16, false}}) {
    const simulator::Counts cost = cost_of_attention(4096, dtype, {.is_causal = is_causal});
    // Each call has a small kernel for the statistics, and the three gradients are summed.
    EXPECT_EQ(cost.launches, 6);
    EXPECT_LT(cost.peak_bytes, 12 * (2 * 4 * 4096 * 64 * 2));
  }
}

}  // namespace
}  // namespace spool::testing
