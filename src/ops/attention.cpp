#include "spool/ops/attention.h"

#include <cmath>
#include <limits>

#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/pointwise.h"

namespace spool {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";
constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// What is added to the scores, in no larger a shape than the masks have; undefined without any.
Tensor score_bias(const Tensor& scores, const AttentionOptions& options) {
  Tensor bias = options.attn_mask;
  if (!bias.defined() && !options.is_causal) return bias;
  const Tensor zero = zeros({}, {scores.dtype(), scores.device()});
  if (!bias.defined()) bias = zero;
  if (!broadcasts_to(bias.shape(), scores.shape()) || (!is_floating(bias.dtype()) && bias.dtype() != DType::boolean)) {
    fail(kName, "the mask must be boolean or floating-point, and broadcast to {}, but is {} {}", scores.shape(),
         bias.dtype(), bias.shape());
  }
  bias = bias.dtype() == DType::boolean ? where(bias, zero, kMasked) : bias.to(scores.dtype());
  if (!options.is_causal) return bias;
  const TensorOptions there{.device = scores.device()};
  return where(arange(scores.size(-1), there) <= arange(scores.size(-2), there).unsqueeze(1), bias, kMasked);
}

}  // namespace

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  if (query.dim() < 2 || key.dim() < 2 || query.size(-1) != key.size(-1)) {
    fail(kName, "the queries {} and the keys {} must be [..., count, features]", query.shape(), key.shape());
  }
  const OriginScope origin(kName);
  const Tensor scores = matmul(query * options.scale.value_or(1 / std::sqrt(query.size(-1))), key.transpose(-2, -1));
  const Tensor bias = score_bias(scores, options);
  Tensor weights;
  if (options.attn_mask.defined() && bias.dim() > 0) {
    const Tensor sees_any = any(bias != kMasked, -1, {.keepdim = true});
    weights = softmax(scores + where(sees_any, bias, 0), -1) * sees_any;
  } else {
    weights = softmax(bias.defined() ? scores + bias : scores, -1);
  }
  return dropout(weights, {.p = options.dropout_p});
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (key.dim() < 2 || value.dim() < 2 || key.size(-2) != value.size(-2)) {
    fail(kName, "there must be as many values as keys, but they are {} and {}", value.shape(), key.shape());
  }
  const OriginScope origin(kName);
  return matmul(attention_weights(query, key, options), value);
}

}  // namespace spool
