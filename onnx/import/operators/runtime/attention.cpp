#include "spool/ops/attention.h"

#include <cmath>

#include "onnx/import/operators/common.h"
#include "onnx/import/operators/quantization.h"
#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/rearranging.h"
#include "src/ops/elementwise/pointwise.h"

// ONNX's attention operator, and ONNX Runtime's. Inside, queries, keys and values are [batch, heads, positions,
// features].

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor split_heads(const Tensor& x, int64_t heads) {
  require(x.dim() == 3 && heads > 0 && x.size(2) % heads == 0, "{} does not hold {} heads", x.shape(), heads);
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

Tensor join_heads(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

Tensor positions_of(const Tensor& x) { return arange(x.size(2), {.device = x.device()}); }

/// A scale of 0 stands for the default.
double scale_of(Call node, const Tensor& query) {
  return node.real("scale", 0) != 0 ? node.real("scale", 0) : 1 / std::sqrt(static_cast<double>(query.size(-1)));
}

/// Which keys count: from a mask for the keys or for each query, or from each sequence's end and perhaps its start.
Tensor kept_keys(const Tensor& mask, const Tensor& key) {
  if (mask.dim() == 2) return (mask > 0).unsqueeze(1).unsqueeze(1);
  if (mask.dim() == 3) return (mask > 0).unsqueeze(1);
  const int64_t batch = key.size(0);
  require(mask.dim() == 1 && (mask.size(0) == batch || mask.size(0) == 2 * batch),
          "Spool lacks masks of shape {} for a batch of {}", mask.shape(), batch);
  const Tensor bounds = mask.reshape({mask.size(0) == batch ? 1 : 2, batch, 1, 1, 1});
  const Tensor before_end = positions_of(key) < bounds[0];
  return bounds.size(0) == 1 ? before_end : before_end & (positions_of(key) >= bounds[1]);
}

/// Any of these may be undefined.
struct Context {
  Tensor mask;
  Tensor score_bias;
  Tensor past_key;
  Tensor past_value;
};

/// The result, and the keys and the values with the past ones before them.
Tensors attend(Call node, const Tensor& query, Tensor key, Tensor value, const Context& context) {
  const int64_t past = context.past_key.defined() ? context.past_key.size(2) : 0;
  if (context.past_key.defined()) {
    key = cat({context.past_key, key}, 2);
    value = cat({context.past_value, value}, 2);
  }
  Tensor bias = context.score_bias;
  if (context.mask.defined()) {
    const Tensor penalty = where(kept_keys(context.mask, key), 0.0, node.real("mask_filter_value", -10000));
    bias = plus_bias(penalty, bias);
  }
  if (node.flag("unidirectional") && query.size(2) > 1) {
    const Tensor is_earlier = positions_of(key) <= positions_of(query).unsqueeze(1) + past;
    bias = bias.defined() ? where(is_earlier, bias, -INFINITY) : is_earlier;
  }
  const Tensor result =
      scaled_dot_product_attention(query, key, value, {.attn_mask = bias, .scale = scale_of(node, query)});
  return {join_heads(result), key, value};
}

/// `projected` has the queries, the keys and the values side by side, and `past` the last two stacked.
Tensors attend_to_itself(Call node, const Tensor& projected, const Tensor& mask, const Tensor& past,
                         const Tensor& score_bias) {
  require(!node.flag("do_rotary") && !node.flag("past_present_share_buffer"),
          "Spool lacks do_rotary and past_present_share_buffer");
  const Integers sizes = node.integers("qkv_hidden_sizes", Integers(3, projected.size(-1) / 3));
  require(sizes.size() == 3, "qkv_hidden_sizes must have three sizes");
  Tensors parts = split_with_sizes(projected, sizes, -1);
  for (Tensor& part : parts) part = split_heads(part, node.get<int64_t>("num_heads"));
  const Tensors results = attend(node, parts[0], parts[1], parts[2],
                                 {mask, score_bias, past.defined() ? past[0] : past, past.defined() ? past[1] : past});
  return {results[0], node.wants(1) ? stack({results[1], results[2]}) : Tensor()};
}

Tensors self_attention(Call node) {
  const Tensor projected = linear(node[0], node[1].transpose(0, 1), node.optional(2));
  return attend_to_itself(node, projected, node.optional(3), node.optional(4), node.optional(5));
}

Tensors quantized_self_attention(Call node) {
  const Tensor sums = centered_product(node, 0, 6, 1, 7, -1);
  const Tensor projected = (sums.to(DType::f32) * (node[3] * node[4])).to(node[2].dtype()) + node[2];
  return attend_to_itself(node, projected, node.optional(5), node.optional(8), {});
}

Tensors multi_head_attention(Call node) {
  require(node.has(1) && node.has(2) && !node.has(8) && !node.has(9),
          "Spool lacks packed queries, keys and values, and a cache that is shared with the result");
  Tensors parts;
  int64_t start = 0;
  for (const int input : {0, 1, 2}) {
    const Tensor x = node[input];
    // Keys and values that already have heads come from a cache, and so have had their bias.
    if (input > 0 && x.dim() == 4) {
      parts.push_back(x);
      continue;
    }
    const Tensor bias = node.has(3) ? node[3].slice(0, start, start + x.size(-1)) : Tensor();
    parts.push_back(split_heads(plus_bias(x, bias), node.get<int64_t>("num_heads")));
    start += x.size(-1);
  }
  return attend(node, parts[0], parts[1], parts[2],
                {node.optional(4), node.optional(5), node.optional(6), node.optional(7)});
}

/// ONNX's own operator in its usual forms, where a query that sees no key gets zeros. The others run its function body.
bool is_usual_attention(Call node) {
  const int rank = node.where_it_is(1).dim();
  if (node.real("softcap", 0) != 0 || node.wants(3) || node.has(6) || (rank != 3 && rank != 4) ||
      (node.has(4) && node.flag("is_causal")) || node.where_it_is(0).dtype() != node.where_it_is(2).dtype()) {
    return false;
  }
  if (!node.has(3)) return true;
  const Tensor& mask = node.where_it_is(3);
  const int64_t keys = node.where_it_is(1).size(-2) + (node.has(4) ? node.where_it_is(4).size(2) : 0);
  return mask.dim() > 0 && mask.size(-1) == keys && (mask.dtype() == DType::boolean || is_floating(mask.dtype()));
}

Tensors usual_attention(Call node) {
  const auto by_head = [&](int input, std::string_view heads) {
    return node[input].dim() == 3 ? split_heads(node[input], node.get<int64_t>(heads)) : node[input];
  };
  const auto after_past = [&](int past, const Tensor& x) { return node.has(past) ? cat({node[past], x}, 2) : x; };
  const Tensor query = by_head(0, "q_num_heads");
  const Tensor key = after_past(4, by_head(1, "kv_num_heads"));
  const Tensor value = after_past(5, by_head(2, "kv_num_heads"));
  const Tensor result = scaled_dot_product_attention(query, key, value,
                                                     {.attn_mask = node.optional(3),
                                                      .is_causal = node.flag("is_causal"),
                                                      .scale = node.real("scale", scale_of(node, query)),
                                                      .enable_gqa = query.size(1) != key.size(1)});
  return {node[0].dim() == 3 ? join_heads(result) : result, key, value};
}

/// The tables have a row for each position, and a column for each pair of features that turns.
struct Rotation {
  Tensor cosines;
  Tensor sines;
  bool is_interleaved = false;

  /// `positions` is [batch or 1, positions].
  Tensor operator()(const Tensor& x, const Tensor& positions) const {
    const int64_t pairs = cosines.size(1);
    const Tensor cosine = embedding(positions, cosines).unsqueeze(1);
    const Tensor sine = embedding(positions, sines).unsqueeze(1);
    const Tensor first = is_interleaved ? x.slice(3, 0, 2 * pairs, 2) : x.slice(3, 0, pairs);
    const Tensor second = is_interleaved ? x.slice(3, 1, 2 * pairs, 2) : x.slice(3, pairs, 2 * pairs);
    const Tensor turned =
        stack({first * cosine - second * sine, second * cosine + first * sine}, is_interleaved ? 4 : 3).flatten(3);
    return 2 * pairs == x.size(3) ? turned : cat({turned, x.slice(3, 2 * pairs)}, 3);
  }
};

Tensor rotary_embedding(Call node) {
  require(node.real("scale", 1) == 1 && !node.flag("is_packed_batching"), "Spool lacks scale and is_packed_batching");
  const int64_t given = node.integer("rotary_embedding_dim", 0) / 2;
  const int64_t pairs = given > 0 ? given : node[2].size(1);
  require(pairs > 0, "its tables are empty");
  const int64_t heads =
      node.integer("num_heads", 0) > 0 ? node.integer("num_heads", 0) : node[0].size(-1) / (2 * pairs);
  const Tensor x = node[0].dim() == 4 ? node[0] : split_heads(node[0], heads);
  // A single number is the first position.
  const Tensor positions = node[1].dim() == 2 ? node[1] : positions_of(x).unsqueeze(0) + node[1].reshape({});
  const Rotation rotate{node[2].slice(1, 0, pairs), node[3].slice(1, 0, pairs), node.flag("interleaved")};
  return node[0].dim() == 4 ? rotate(x, positions) : join_heads(rotate(x, positions));
}

/// A cache of `length` positions: for each sequence, `starts` of the past ones, then the new ones, then zeros.
Tensor appended(const Tensor& past, const Tensor& fresh, const Tensor& starts, int64_t length) {
  const Tensor places = arange(length, {.device = fresh.device()}).unsqueeze(1);
  const int64_t capacity = past.defined() ? past.size(2) : 0;
  const Tensor sources = pad(past.defined() ? cat({past, fresh}, 2) : fresh, {0, 0, 0, 1});
  const Tensor chosen = where(places < starts, places, clamp_max(places - starts, fresh.size(2)) + capacity);
  return gather(sources, 2, chosen.expand({fresh.size(0), fresh.size(1), length, fresh.size(3)}));
}

/// Each sequence of the batch has a length of its own, and groups of the query's heads share a key and a value.
Tensors grouped_attention(Call node) {
  require(node.integer("smooth_softmax", 0) != 1 && node.integer("qk_output", 0) == 0 && !node.has(11),
          "Spool lacks smooth_softmax, qk_output and head_sink");
  const int64_t heads = node.get<int64_t>("num_heads");
  const int64_t groups = node.get<int64_t>("kv_num_heads");
  require(groups > 0 && heads % groups == 0, "{} heads do not make {} groups", heads, groups);
  Tensors parts = node.has(1)
                      ? Tensors{split_heads(node[0], heads), split_heads(node[1], groups), split_heads(node[2], groups)}
                      : split_with_sizes(split_heads(node[0], heads + 2 * groups), {heads, groups, groups}, 1);
  const int64_t batch = parts[0].size(0);
  const int64_t count = parts[0].size(2);
  const int64_t total = node.integer(6);
  // In the first call, shorter sequences are padded at their ends.
  const Tensor ends = node[5].to(DType::i64).reshape({batch, 1, 1, 1}) + 1;
  const Tensor starts = total == count ? zeros_like(ends) : ends - count;
  const Tensor own_places = starts + positions_of(parts[0]).unsqueeze(1);
  if (node.flag("do_rotary")) {
    const Rotation rotate{node[7], node[8], node.flag("rotary_interleaved")};
    for (const int part : {0, 1}) parts[part] = rotate(parts[part], node.has(9) ? node[9] : own_places.flatten(1));
  }
  const int64_t length = std::max(total, node.has(3) ? node[3].size(2) : 0);
  const Tensor key = appended(node.optional(3), parts[1], starts, length);
  const Tensor value = appended(node.optional(4), parts[2], starts, length);

  const auto for_each_head = [&](const Tensor& x) {
    return at_least_f32(repeat_interleave(x.slice(2, 0, total), heads / groups, 1));
  };
  Tensor scores = matmul(at_least_f32(parts[0]), for_each_head(key).transpose(2, 3)) * scale_of(node, parts[0]);
  if (const double cap = node.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  if (node.has(10)) scores = scores + node[10].slice(3, 0, total);
  const Tensor distances = own_places - arange(total, {.device = node.device});
  const int64_t window = node.integer("local_window_size", -1);
  const Tensor is_seen = (distances >= 0) & (distances < (window >= 0 ? window : total));
  const Tensor result = matmul(softmax(where(is_seen, scores, -INFINITY), 3), for_each_head(value));
  return {join_heads(result).to(value.dtype()), key, value};
}

}  // namespace

Importers runtime_attention_importers() {
  constexpr std::string_view kOfSelfAttention =
      "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional";
  return {
      {"Attention",
       {"is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision", usual_attention,
        is_usual_attention}},
      {"com.microsoft.Attention", {kOfSelfAttention, self_attention}},
      {"com.microsoft.QAttention", {kOfSelfAttention, quantized_self_attention}},
      {"com.microsoft.MultiHeadAttention", {"mask_filter_value num_heads scale unidirectional", multi_head_attention}},
      {"com.microsoft.GroupQueryAttention",
       {"do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale smooth_softmax softcap",
        grouped_attention}},
      {"com.microsoft.RotaryEmbedding",
       {"interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding}},
  };
}

}  // namespace spool::onnx::imported
