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
