#include "layers/cache_guard.h"
#include "spool/nn/attention.h"
#include "spool/ops/random.h"

namespace spool::nn {
namespace {

using Options = TransformerEncoderLayerOptions;
using std::int64_t;

MultiheadAttention make_attention(int64_t d_model, int64_t num_heads, const Options& options) {
  return {d_model, num_heads, {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm make_norm(int64_t d_model, const Options& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

/// The parts of a layer, each of which adds to its input and is normalized before or after that.
struct Sublayers {
  const Options& options;
  bool is_training;

  template <class Function>
  Tensor residual(const Tensor& x, const LayerNorm& norm, Function function) const {
    const auto thinned = [&](const Tensor& y) { return dropout(function(y), options.dropout, is_training); };
    return options.norm_first ? x + thinned(norm(x)) : norm(x + thinned(x));
  }

  /// Attends to `source` or, if that is null, to the input itself.
  Tensor attention(const Tensor& x, const LayerNorm& norm, const MultiheadAttention& layer, const Tensor* source,
                   const AttentionMasks& masks, KeyValueCache* cache) const {
    return residual(x, norm, [&](const Tensor& y) {
      const Tensor& other = source != nullptr ? *source : y;
      return cache != nullptr ? layer.attend(y, other, other, masks, *cache) : layer.attend(y, other, other, masks);
    });
  }

  Tensor feed_forward(const Tensor& x, const LayerNorm& norm, const Linear& first, const Linear& second) const {
    return residual(x, norm, [&](const Tensor& y) {
      return second(dropout(options.activation(first(y)), options.dropout, is_training));
    });
  }
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t num_heads, const Options& options)
    : Hookable(Signature::other),
      self_attn(child("self_attn", make_attention(d_model, num_heads, options))),
      linear1(child("linear1", Linear(d_model, options.dim_feedforward, {options.bias}))),
      linear2(child("linear2", Linear(options.dim_feedforward, d_model, {options.bias}))),
      norm1(child("norm1", make_norm(d_model, options))),
      norm2(child("norm2", make_norm(d_model, options))),
      options_(options) {
  constructed_from<TransformerEncoderLayer>(d_model, num_heads, options);
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttentionMasks& masks) const {
  return run(x, masks, nullptr);
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttentionMasks& masks, KeyValueCache& cache) const {
  return run(x, masks, &cache);
}

Tensor TransformerEncoderLayer::run(const Tensor& x, const AttentionMasks& masks, KeyValueCache* cache) const {
  const CacheGuard guard(cache);
  return with_hooks(x, [&](const Tensor& input) {
    const Sublayers parts{options_, is_training()};
    return parts.feed_forward(parts.attention(input, norm1, self_attn, nullptr, masks, cache), norm2, linear1, linear2);
  });
}

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t num_heads, const Options& options)
    : Hookable(Signature::other),
      self_attn(child("self_attn", make_attention(d_model, num_heads, options))),
      multihead_attn(child("multihead_attn", make_attention(d_model, num_heads, options))),
      linear1(child("linear1", Linear(d_model, options.dim_feedforward, {options.bias}))),
      linear2(child("linear2", Linear(options.dim_feedforward, d_model, {options.bias}))),
      norm1(child("norm1", make_norm(d_model, options))),
      norm2(child("norm2", make_norm(d_model, options))),
      norm3(child("norm3", make_norm(d_model, options))),
      options_(options) {
  constructed_from<TransformerDecoderLayer>(d_model, num_heads, options);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& target, const Tensor& memory,
                                           const DecoderMasks& masks) const {
  return run(target, memory, masks, nullptr);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& target, const Tensor& memory, const DecoderMasks& masks,
                                           DecoderCache& cache) const {
  return run(target, cache.memory.size() > 0 ? Tensor() : memory, masks, &cache);
}

Tensor TransformerDecoderLayer::run(const Tensor& target, const Tensor& memory, const DecoderMasks& masks,
                                    DecoderCache* cache) const {
  KeyValueCache* target_cache = cache != nullptr ? &cache->target : nullptr;
  KeyValueCache* memory_cache = cache != nullptr ? &cache->memory : nullptr;
  const CacheGuard target_guard(target_cache);
  const CacheGuard memory_guard(memory_cache);
  return with_hooks(target, [&](const Tensor& input) {
    const Sublayers parts{options_, is_training()};
    const AttentionMasks target_masks{masks.tgt_key_padding_mask, masks.tgt_mask, masks.tgt_is_causal};
    const AttentionMasks memory_masks{masks.memory_key_padding_mask, masks.memory_mask};
    Tensor x = parts.attention(input, norm1, self_attn, nullptr, target_masks, target_cache);
    x = parts.attention(x, norm2, multihead_attn, &memory, memory_masks, memory_cache);
    return parts.feed_forward(x, norm3, linear1, linear2);
  });
}

}  // namespace spool::nn
