#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "spool/nn/key_value_cache.h"
#include "spool/nn/layers.h"
#include "spool/nn/normalization.h"

// Sequences are [time, batch, features], or with `batch_first` [batch, time, features].

#pragma GCC visibility push(default)
namespace spool::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  std::optional<std::int64_t> kdim = std::nullopt;  ///< The keys' features, if they differ from the queries'.
  std::optional<std::int64_t> vdim = std::nullopt;
  bool batch_first = false;
};

/// As in PyTorch's layers, a boolean mask is true where attention is not allowed; a real one is added to the scores.
struct AttentionMasks {
  Tensor key_padding_mask = {};  ///< [batch, keys].
  Tensor attn_mask = {};         ///< [queries, keys], or [batch * heads, queries, keys].
  bool is_causal = false;
};

class MultiheadAttention : public Hookable {
 public:
  struct Result {
    Tensor output;   ///< Shaped as the queries.
    Tensor weights;  ///< [batch, queries, keys]: the mean over the heads.
  };

  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});
  Result operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}) const;

  /// The same without the weights.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks = {}) const;

  /// The same for decoding: adds the keys and values to a cache, unless they are undefined, and attends to all that it
  /// holds. The masks cover those too, and with `is_causal` the queries follow the keys that it held before. If this
  /// throws, the cache is as it was.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks,
                KeyValueCache& cache) const;

  Tensor& in_proj_weight;  ///< [3 * embed_dim, embed_dim]; or, if the three sizes differ, the next three.
  Tensor& q_proj_weight;
  Tensor& k_proj_weight;
  Tensor& v_proj_weight;
  Tensor& in_proj_bias;
  Linear& out_proj;

 private:
  Result run(const std::array<Tensor, 3>& inputs, const AttentionMasks& masks, KeyValueCache* cache,
             bool needs_weights) const;
  Result by_head(const std::array<Tensor, 3>& inputs, const AttentionMasks& masks, KeyValueCache* cache,
                 bool needs_weights) const;
  std::array<Tensor, 3> project(const std::array<Tensor, 3>& inputs) const;

  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

/// Self-attention and a feed-forward network, each with a residual connection and a layer norm.
class TransformerEncoderLayer : public Hookable {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t num_heads,
                          const TransformerEncoderLayerOptions& options = {});
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}) const;

  /// For decoding with a model that has no encoder: `x` holds only the steps that follow those in the cache.
  Tensor operator()(const Tensor& x, const AttentionMasks& masks, KeyValueCache& cache) const;

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  Tensor run(const Tensor& x, const AttentionMasks& masks, KeyValueCache* cache) const;

  TransformerEncoderLayerOptions options_;
};

using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

/// As in `AttentionMasks`: the target's are for the self-attention, and the memory's for the attention to that.
struct DecoderMasks {
  Tensor tgt_mask = {};
  Tensor memory_mask = {};
  Tensor tgt_key_padding_mask = {};
  Tensor memory_key_padding_mask = {};
  bool tgt_is_causal = false;
};

/// What one decoder layer keeps from step to step, for one memory.
struct DecoderCache {
  KeyValueCache target;
  KeyValueCache memory;

  /// As `KeyValueCache::select`, for both.
  void select(const Tensor& samples) {
    target.select(samples);
    memory.select(samples);
  }
};

/// Self-attention, attention to an encoder's output, and a feed-forward network, each with a residual connection and a
/// layer norm.
class TransformerDecoderLayer : public Hookable {
 public:
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t num_heads,
                          const TransformerDecoderLayerOptions& options = {});
  Tensor operator()(const Tensor& target, const Tensor& memory, const DecoderMasks& masks = {}) const;

  /// For decoding: `target` holds only the steps that follow those in the cache, and the memory is read only at the
  /// first call. If this throws, the cache is as it was.
  Tensor operator()(const Tensor& target, const Tensor& memory, const DecoderMasks& masks, DecoderCache& cache) const;

  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;

 private:
  Tensor run(const Tensor& target, const Tensor& memory, const DecoderMasks& masks, DecoderCache* cache) const;

  TransformerDecoderLayerOptions options_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
