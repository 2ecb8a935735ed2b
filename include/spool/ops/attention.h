#pragma once

#include <optional>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

struct AttentionOptions {
  /// It broadcasts to [..., queries, keys]. Booleans are true where a key may be attended to; reals are added to the
  /// scores. A masked key may hold anything. A query that may attend to nothing gives zeros.
  Tensor attn_mask = {};
  double dropout_p = 0;
  bool is_causal = false;                      ///< Query i attends to the keys up to i.
  std::optional<double> scale = std::nullopt;  ///< By default 1 / sqrt(features).

  /// Grouped queries: along the third axis from the end, each head of the keys and values serves an equal run of the
  /// queries' heads.
  bool enable_gqa = false;
};

/// [..., queries, features], [..., keys, features] and [..., keys, values] give [..., queries, values]. It computes in
/// f32 or f64, also under `Autocast`, and rounds only the result; but on CUDA without a mask or dropout, 16-bit
/// attention rounds inputs and weights too. Below f64, memory is linear in length, unless the mask needs a gradient.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// The weights with which that averages the values: [..., queries, keys].
Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
