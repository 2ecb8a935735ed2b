#include <random>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Attention);

TEST_P(Attention, ScoresMayOverflowSixteenBits) {
  for (const bool autocasts : {false, true}) {
    const Autocast scope(autocasts ? DType::f16 : DType::f32);
    const DType dtype = autocasts ? DType::f32 : DType::f16;
    const Tensor keys = parameter(full({2, 4}, 200, on_device(dtype)));
    const Tensor values = reals({1, 3}, {2, 1}, dtype);
    const Tensor output = scaled_dot_product_attention(keys[0].unsqueeze(0), keys, values);
    EXPECT_EQ(output.dtype(), DType::f16);
    EXPECT_TRUE(holds(output, {2}, 0));
    EXPECT_TRUE(holds(gradients({sum(output)}, {keys})[0].select(1, 0), {-50, 50}, 0));
    EXPECT_EQ(attention_weights(keys, keys).dtype(), dtype);

    const AttentionOptions lowest{.attn_mask = full({2}, -65504, on_device(dtype)), .scale = 1};
    EXPECT_TRUE(
        holds(scaled_dot_product_attention(reals({3}, {1, 1}, dtype), reals({-6, -6}, {2, 1}, dtype), values, lowest),
              {2}, 0));
  }
}

TEST_P(Attention, ScoresAreNotRounded) {
  const Tensor query = reals({1, 1}, {1, 2}, DType::bf16);
  const Tensor keys = reals({256, 0, 256, 1}, {2, 2}, DType::bf16);
  EXPECT_TRUE(holds(scaled_dot_product_attention(query, keys, reals({0, 1}, {2, 1}, DType::bf16), {.scale = 1}),
                    {0.7311}, 2e-3));
}

TEST_P(Attention, AMaskedKeyMayHoldAnything) {
  const Tensor queries = ones({3, 1}, on_device());
  const Tensor values = reals({1, 3, 5}, {3, 1});
  const Tensor visible = tril(ones({3, 3}, on_device(DType::boolean)));
  for (const double spoiled : {NAN, INFINITY}) {
    for (const AttentionOptions& options : {AttentionOptions{.is_causal = true}, AttentionOptions{.attn_mask = visible},
                                            AttentionOptions{.attn_mask = where(visible, 0, -INFINITY)}}) {
      EXPECT_TRUE(
          holds(scaled_dot_product_attention(queries, reals({1, 1, spoiled}, {3, 1}), values, options), {1, 2, NAN}));
    }
  }
}

TEST_P(Attention, AQueryThatSeesNothingGivesZeros) {
  const Tensor x = parameter(reals({1, 3}, {2, 1}));
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{2, 2}}) {
    for (const Tensor& mask : {zeros(shape, on_device(DType::boolean)), full(shape, -INFINITY, on_device())}) {
      const Tensor output = scaled_dot_product_attention(x, x, x, {.attn_mask = mask});
      EXPECT_TRUE(holds(output, {0, 0}, 0));
      EXPECT_TRUE(holds(gradients({sum(output)}, {x})[0], {0, 0}, 0));
      EXPECT_TRUE(holds(attention_weights(x * NAN, x, {.attn_mask = mask}), {0, 0, 0, 0}, 0));
    }
  }
}

/// The output, and the gradients for queries, keys and values.
std::vector<Tensor> with_gradients(const std::vector<Tensor>& inputs, const std::function<Tensor()>& attend) {
  manual_seed(7);
  const Tensor output = attend();
  std::vector<Tensor> results = gradients({output}, inputs, {.seeds = {weights_like(output)}});
  results.push_back(output);
  results.push_back(rand({3}));
  return results;
}

TEST_P(Attention, AgreesWithItsWeightsAtAnySize) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](std::initializer_list<int64_t> choices) { return choices.begin()[random() % choices.size()]; };
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t queries = pick({4, 17, 64, 65, 150, 270});
    const int64_t keys = pick({1, 7, 64, 97, 200});
    const int64_t heads = pick({1, 2, 6});
    const int64_t groups = pick({1, heads, std::min<int64_t>(heads, 2)});
    const int64_t features = pick({1, 8, 24, 80});
    const std::vector inputs{parameter(randn({queries, heads, features}, on_device())),
                             parameter(randn({groups, keys, features}, on_device())),
                             parameter(randn({groups, pick({3, 32, 70}), keys}, on_device()))};
    const std::array<Tensor, 5> masks{Tensor(), Tensor(), rand({keys}, on_device()) < 0.5,
                                      randn({heads, queries, keys}, on_device()),
                                      triu(ones({queries, keys}, on_device(DType::boolean)), -20)};
    const AttentionOptions options{.attn_mask = masks[random() % masks.size()],
                                   .dropout_p = random() % 3 == 0 ? 0.3 : 0,
                                   .is_causal = random() % 2 == 0,
                                   .enable_gqa = true};
    const auto fused = with_gradients(inputs, [&] {
      return scaled_dot_product_attention(inputs[0].transpose(0, 1), inputs[1], inputs[2].transpose(1, 2), options);
    });
    const auto plain = with_gradients(inputs, [&] {
      return matmul(attention_weights(inputs[0].transpose(0, 1), inputs[1], options),
                    repeat_interleave(inputs[2].transpose(1, 2), heads / groups, 0));
    });
    for (std::size_t index = 0; index < fused.size(); ++index)
      EXPECT_TRUE(near(fused[index], plain[index], 1e-4)) << "trial " << trial << ", result " << index;
  }
}

TEST_P(Attention, HasSecondDerivativesWithDropout) {
  const Tensor x = parameter(randn({2, 9, 4}, on_device()));
  const auto curvature = [&](auto attend) {
    manual_seed(3);
    const Tensor slope = gradients({sum(square(attend()))}, {x}, {.create_graph = true})[0];
    return gradients({sum(square(slope))}, {x})[0];
  };
  const AttentionOptions options{.dropout_p = 0.25, .is_causal = true};
  EXPECT_TRUE(near(curvature([&] { return scaled_dot_product_attention(x, x, x, options); }),
                   curvature([&] { return matmul(attention_weights(x, x, options), x); }), 1e-4));
}

TEST(CpuAttention, AMaskedValueMayHoldAnything) {
  const Tensor queries = parameter(randn({70, 8}));
  const Tensor is_real = arange(100) < 90;
  const Tensor keys = randn({100, 8});
  const Tensor padded = where(is_real.unsqueeze(1), keys, NAN);
  const Tensor output = scaled_dot_product_attention(queries, padded, padded, {.attn_mask = is_real});
  const Tensor expected = scaled_dot_product_attention(queries, keys.slice(0, 0, 90), keys.slice(0, 0, 90));
  EXPECT_TRUE(near(output, expected, 1e-5));
  EXPECT_TRUE(near(gradients({sum(output)}, {queries})[0], gradients({sum(expected)}, {queries})[0], 1e-5));
}

TEST_P(Attention, GroupsMustDivideTheHeads) {
  const Tensor keys = ones({2, 5, 4}, on_device());
  EXPECT_ERROR(scaled_dot_product_attention(ones({3, 5, 4}, on_device()), keys, keys, {.enable_gqa = true}),
               "enable_gqa", "[2, 5, 4]", "[3, 5, 4]");
}

TEST_P(Attention, TheLayerAddsItsMasksWithoutOverflow) {
  nn::MultiheadAttention layer(2, 1);
  layer.to(DType::f16);
  layer.to(device());
  const Tensor x = ones({2, 1, 2}, on_device(DType::f16));
  const Tensor lowest = full({2, 2}, -65504, on_device(DType::f16));
  const Tensor weights = layer(x, x, x, {.key_padding_mask = lowest.slice(0, 1), .attn_mask = lowest}).weights;
  EXPECT_EQ(weights.dtype(), DType::f16);
  EXPECT_TRUE(holds(weights, {0.5, 0.5, 0.5, 0.5}, 0));
  EXPECT_ERROR(layer(x, x, x, {.key_padding_mask = integers({0, 1}, {1, 2}), .attn_mask = lowest}), "mask", "i64");
}

}  // namespace
}  // namespace spool::testing
