#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Decoding);

TEST_P(Decoding, StepsWithACacheGiveWhatOneCallDoes) {
  nn::TransformerDecoderLayer decoder(8, 2, {.dim_feedforward = 5, .batch_first = true});
  nn::TransformerEncoderLayer encoder(8, 2, {.dim_feedforward = 5, .batch_first = true, .norm_first = true});
  for (nn::Module* layer : std::initializer_list<nn::Module*>{&decoder, &encoder}) {
    layer->to(device());
    layer->eval();
  }
  const NoGrad inference;
  const Tensor x = randn({2, 12, 8}, on_device());
  const Tensor memory = randn({2, 3, 8}, on_device());
  const Tensor padding = arange(12, {.device = device()}) == integers({1, 4}, {2, 1});
  const Tensor whole =
      encoder(decoder(x, memory, {.tgt_key_padding_mask = padding, .tgt_is_causal = true}), {.is_causal = true});
  for (const bool compiles : {false, true}) {
    nn::DecoderCache cache;
    nn::KeyValueCache other;
    const auto step = [&](const Tensor& part) {
      const Tensor so_far = padding.slice(1, 0, other.size() + part.size(1));
      return encoder(decoder(part, memory, {.tgt_key_padding_mask = so_far, .tgt_is_causal = true}, cache),
                     {.is_causal = true}, other);
    };
    auto compiled = compile(step, {.plan_at_once = true});
    Tensors parts;
    for (const Tensor& part : split_with_sizes(x, {3, 1, 1, 2, 1, 4}, 1))
      parts.push_back(compiles ? compiled(part) : step(part));
    EXPECT_TRUE(near(cat(parts, 1), whole, 1e-5));
  }
}

TEST_P(Decoding, ACacheCanBranchShrinkAndFollowBeams) {
  const auto steps = [](const std::vector<double>& values) { return reals(values, {2, 1, -1, 1}); };
  nn::KeyValueCache cache;
  for (const double value : {1, 2}) cache.append(steps({value, -value}), steps({0, 0}));
  const Tensor earlier = cache.keys();
  nn::KeyValueCache branch = cache;
  cache.append(steps({3, -3}), steps({0, 0}));
  branch.append(steps({4, -4}), steps({0, 0}));
  EXPECT_TRUE(holds(cache.keys(), {1, 2, 3, -1, -2, -3}));
  branch.select(integers({1, 1}));
  EXPECT_TRUE(holds(branch.keys(), {-1, -2, -4, -1, -2, -4}));
  cache.truncate(1);
  cache.append(steps({5, -5}), steps({0, 0}));
  EXPECT_TRUE(holds(cache.keys(), {1, 5, -1, -5}));
  EXPECT_TRUE(holds(earlier, {1, 2, -1, -2}));
  EXPECT_ERROR(cache.append(reals({1}, {1, 1, 1, 1}), reals({1}, {1, 1, 1, 1})), "[2, 1, 2, 1]", "[1, 1, 1, 1]");
}

TEST(Decoder, AStepThatFailsLeavesTheCache) {
  const nn::TransformerDecoderLayer decoder(4, 2, {.dim_feedforward = 3});
  const Tensor x = randn({1, 2, 4});
  nn::DecoderCache cache;
  decoder(x, randn({3, 2, 4}), {}, cache);
  EXPECT_ERROR(decoder(x, {}, {.memory_mask = zeros({1, 2})}, cache), "[1, 3]", "\"multihead_attn\"");
  EXPECT_EQ(cache.target.size(), 1);
  EXPECT_EQ(cache.memory.size(), 3);
}

TEST(Projections, AreOnlyForAnLSTMAndSmallerThanItsState) {
  EXPECT_ERROR(nn::GRU(2, 4, {.proj_size = 2}), "only an LSTM");
  EXPECT_ERROR(nn::LSTM(2, 4, {.proj_size = 4}), "proj_size");
  const auto [output, h, c] = nn::LSTM(2, 4, {.bias = false, .batch_first = true, .proj_size = 3})(zeros({5, 6, 2}));
  EXPECT_EQ(to_string(output.shape()) + to_string(h.shape()) + to_string(c.shape()), "[5, 6, 3][1, 5, 3][1, 5, 4]");
}

}  // namespace
}  // namespace spool::testing
