#include "src/ops/attention.h"

#include <cmath>
#include <limits>

#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/pointwise.h"

// Attention computes in f32 or f64, and rounds only its result: scores overflow f16, and bf16 cannot tell them apart.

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

constexpr auto kAddBias = [](auto score, auto bias, auto hidden) {
  return where(bias == kMasked, hidden, score + bias);
};

Tensor unchanged(const Tensor& grad, const Saved& /*saved*/) { return grad; }

/// Replaces a masked score, which may be infinite or NaN. The softmax that follows gives it a gradient of zero, so that
/// needs no pass of its own.
constexpr ElementwiseOp kBiasedScores({
    .name = "biased_scores",
    .program = []() -> const Program& { return program_of<3>(kAddBias); },
    .gradients = {unchanged, unchanged},
});

Tensor biased_softmax(const Tensor& scores, const Tensor& bias, const Operand& hidden) {
  if (ExportMode::active() != nullptr) return softmax(fuse(kAddBias, scores, bias, hidden), -1);
  return softmax(apply(kBiasedScores, {scores, bias, hidden.tensor()}), -1);
}

void require_like_query(const Tensor& query, const Tensor& other) {
  require_floating(kName, query);
  if (dtype_for_matmul(query) != dtype_for_matmul(other)) require_same_dtype(kName, query, other);
}

Tensor unrounded_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  if (query.dim() < 2 || key.dim() < 2 || query.size(-1) != key.size(-1)) {
    fail(kName, "the queries {} and the keys {} must be [..., count, features]", query.shape(), key.shape());
  }
  require_like_query(query, key);
  const Autocast unrounded(DType::f32);
  const double scale = options.scale.value_or(1 / std::sqrt(query.size(-1)));
  const Tensor scores = matmul(at_least_f32(query) * scale, at_least_f32(key).transpose(-2, -1));
  const Tensor bias = score_bias(scores, options);
  Tensor weights;
  if (options.attn_mask.defined()) {
    // The softmax of nothing but -inf is NaN.
    const Tensor sees_any = bias.dim() > 0 ? any(bias != kMasked, -1, {.keepdim = true}) : bias != kMasked;
    const Tensor hidden = where(sees_any, kMasked, zeros({}, {scores.dtype(), scores.device()}));
    weights = where(sees_any, biased_softmax(scores, bias, hidden), 0);
  } else {
    weights = bias.defined() ? biased_softmax(scores, bias, kMasked) : softmax(scores, -1);
  }
  return dropout(weights, {.p = options.dropout_p});
}

}  // namespace

Attention attend_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                              const AttentionOptions& options) {
  if (key.dim() < 2 || value.dim() < 2 || key.size(-2) != value.size(-2)) {
    fail(kName, "there must be as many values as keys, but they are {} and {}", value.shape(), key.shape());
  }
  require_like_query(query, value);
  const OriginScope origin(kName);
  const Tensor weights = unrounded_weights(query, key, options);
  const DType dtype = dtype_for_matmul(value);
  const Autocast unrounded(DType::f32);
  return {matmul(weights, at_least_f32(value)).to(dtype), weights};
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  const OriginScope origin(kName);
  return unrounded_weights(query, key, options).to(dtype_for_statistics(query));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  return attend_with_weights(query, key, value, options).output;
}

}  // namespace spool
