#include "spool/nn/attention.h"

#include <algorithm>
#include <limits>

#include "layers/cache_guard.h"
#include "layers/initial_values.h"
#include "spool/nn/init.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/matmul/attention.h"

namespace spool::nn {
namespace {

constexpr std::string_view kName = "MultiheadAttention";

bool is_packed(int64_t size, const MultiheadAttentionOptions& options) {
  return options.kdim.value_or(size) == size && options.vdim.value_or(size) == size;
}

Tensor projection(bool wanted, int64_t outputs, int64_t inputs) {
  if (!wanted) return {};
  Tensor weight = zeros({positive(kName, "a size", outputs), positive(kName, "a size", inputs)});
  init::xavier_uniform_(weight);
  return weight;
}

/// What the masks add to the scores [batch, heads, queries, keys]; undefined without any.
Tensor score_bias(const AttentionMasks& masks, const Shape& scores) {
  const auto additive = [](const Tensor& mask) {
    if (mask.dtype() == DType::boolean) return where(mask, -std::numeric_limits<double>::infinity(), 0);
    if (!is_floating(mask.dtype())) fail(kName, "a mask must be boolean or floating-point, not {}", mask.dtype());
    return at_least_f32(mask);
  };
  Tensor bias;
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    require_shape(kName, "attn_mask", mask,
                  mask.dim() == 3 ? Shape{scores[0] * scores[1], scores[2], scores[3]} : Shape{scores[2], scores[3]});
    bias = additive(mask.dim() == 3 ? mask.reshape(scores) : mask);
  }
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    require_shape(kName, "key_padding_mask", mask, {scores[0], scores[3]});
    const Tensor padding = additive(mask).unsqueeze(1).unsqueeze(1);
    bias = bias.defined() ? bias + padding : padding;
  }
  return bias;
}

/// Adds to a bias what hides the later keys from queries that follow `earlier` keys.
Tensor causal_bias(const Tensor& bias, const Shape& scores, int64_t earlier, Device device) {
  // One query that comes last sees every key, which is the usual step of decoding.
  if (at_every_size(scores[3] <= earlier + 1)) return bias;
  const TensorOptions there{.device = device};
  const Tensor is_seen = arange(scores[3], there) <= (arange(scores[2], there) + earlier).unsqueeze(1);
  return where(is_seen, bias.defined() ? Operand(bias) : Operand(0), -std::numeric_limits<double>::infinity());
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options)
    : Hookable(Signature::other),
      in_proj_weight(param("in_proj_weight", projection(is_packed(embed_dim, options), 3 * embed_dim, embed_dim))),
      q_proj_weight(param("q_proj_weight", projection(!in_proj_weight.defined(), embed_dim, embed_dim))),
      k_proj_weight(
          param("k_proj_weight", projection(!in_proj_weight.defined(), embed_dim, options.kdim.value_or(embed_dim)))),
      v_proj_weight(
          param("v_proj_weight", projection(!in_proj_weight.defined(), embed_dim, options.vdim.value_or(embed_dim)))),
      in_proj_bias(param("in_proj_bias", options.bias ? zeros({3 * embed_dim}) : Tensor())),
      out_proj(child("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}))),
      heads_(positive(kName, "num_heads", num_heads)),
      options_(options) {
  if (embed_dim % num_heads != 0) fail(kName, "{} heads do not divide {} features", num_heads, embed_dim);
  if (options.bias) out_proj.bias.fill_(0);
  constructed_from<MultiheadAttention>(embed_dim, num_heads, options);
}

std::array<Tensor, 3> MultiheadAttention::project(const std::array<Tensor, 3>& inputs) const {
  Tensors projected;
  if (in_proj_weight.defined() && inputs[0].is(inputs[1]) && inputs[0].is(inputs[2])) {
    projected = chunk(linear(inputs[0], in_proj_weight, in_proj_bias), 3, 2);
  } else {
    const Tensors weights =
        in_proj_weight.defined() ? chunk(in_proj_weight, 3) : Tensors{q_proj_weight, k_proj_weight, v_proj_weight};
    const Tensors biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : Tensors(3);
    for (int index = 0; index < 3; ++index)
      projected.push_back(inputs[index].defined() ? linear(inputs[index], weights[index], biases[index]) : Tensor());
  }
  const auto into_heads = [&](const Tensor& x) {
    if (!x.defined()) return x;
    return x.reshape({x.size(0), x.size(1), heads_, x.size(2) / heads_})
        .permute(options_.batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3});
  };
  return {into_heads(projected[0]), into_heads(projected[1]), into_heads(projected[2])};
}

auto MultiheadAttention::by_head(const std::array<Tensor, 3>& inputs, const AttentionMasks& masks, KeyValueCache* cache,
                                 bool needs_weights) const -> Result {
  const int64_t earlier = cache != nullptr ? cache->size() : 0;
  const bool only_reads = earlier > 0 && !inputs[1].defined() && !inputs[2].defined();
  const Tensor& query = inputs[0];
  const Tensor& key = inputs[only_reads ? 0 : 1];
  const Tensor& value = inputs[only_reads ? 0 : 2];
  const int batch_axis = options_.batch_first ? 0 : 1;
  if (query.dim() != 3 || key.dim() != 3 || value.dim() != 3 || query.size(batch_axis) != key.size(batch_axis) ||
      key.size(0) != value.size(0) || key.size(1) != value.size(1)) {
    fail(kName, "the queries {}, keys {} and values {} must be [{}, features]", query.shape(), key.shape(),
         value.shape(), options_.batch_first ? "batch, time" : "time, batch");
  }
  auto [queries, keys, values] = project(inputs);
  if (cache != nullptr && !only_reads) cache->append(keys, values);
  if (earlier > 0) {
    keys = cache->keys();
    values = cache->values();
    if (keys.size(0) != queries.size(0))
      fail(kName, "the cache holds a batch of {}, but the queries are one of {}", keys.size(0), queries.size(0));
  }
  const Shape scores{queries.size(0), heads_, queries.size(2), keys.size(2)};
  Tensor bias = score_bias(masks, scores);
  if (masks.is_causal && earlier > 0) bias = causal_bias(bias, scores, earlier, queries.device());
  const AttentionOptions options{bias, is_training() ? options_.dropout : 0, masks.is_causal && earlier == 0};
  const auto [output, weights] = needs_weights
                                     ? attend_with_weights(queries, keys, values, options)
                                     : Attention{scaled_dot_product_attention(queries, keys, values, options), {}};
  const Tensor heads = output.permute(options_.batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3});
  return {out_proj(heads.flatten(2)), weights};
}

auto MultiheadAttention::run(const std::array<Tensor, 3>& inputs, const AttentionMasks& masks, KeyValueCache* cache,
                             bool needs_weights) const -> Result {
  const CacheGuard guard(cache);
  Result result;
  const Tensor output = with_hooks(inputs[0], [&](const Tensor& query) {
    // In self-attention, what a hook makes of the queries is also the keys and the values.
    std::array<Tensor, 3> hooked = inputs;
    std::ranges::replace_if(hooked, [&](const Tensor& each) { return each.is(inputs[0]); }, query);
    return (result = by_head(hooked, masks, cache, needs_weights)).output;
  });
  return {output, result.weights};
}

auto MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionMasks& masks) const -> Result {
  const auto [output, weights] = run({query, key, value}, masks, nullptr, true);
  return {output, mean(weights, 1).to(dtype_for_statistics(output))};
}

Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const AttentionMasks& masks) const {
  return run({query, key, value}, masks, nullptr, false).output;
}

Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const AttentionMasks& masks, KeyValueCache& cache) const {
  return run({query, key, value}, masks, &cache, false).output;
}

}  // namespace spool::nn
