#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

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

class MultiheadAttention : public Module {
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

  Tensor& in_proj_weight;  ///< [3 * embed_dim, embed_dim]; or, if the three sizes differ, the next three.
  Tensor& q_proj_weight;
  Tensor& k_proj_weight;
  Tensor& v_proj_weight;
  Tensor& in_proj_bias;
  Linear& out_proj;

 private:
  Result by_head(const std::array<Tensor, 3>& inputs, const AttentionMasks& masks) const;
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
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t num_heads,
                          const TransformerEncoderLayerOptions& options = {});
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}) const;

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  TransformerEncoderLayerOptions options_;
};

}  // namespace spool::nn
#pragma GCC visibility pop
