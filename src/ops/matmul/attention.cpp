#include "src/ops/matmul/attention.h"

#include <cmath>
#include <limits>
#include <utility>

#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/matmul/fused_attention.h"

// Attention computes in f32 or f64, and rounds only its result: scores overflow f16, and bf16 cannot tell them apart.
// Without a mask or dropout, a GPU's fused kernel takes 16-bit operands, and rounds the weights to 16 bits too.

namespace spool {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";
constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// A mask as what is added to the scores; undefined without one.
Tensor mask_bias(const Tensor& mask, const Shape& scores, DType dtype) {
  if (!mask.defined()) return mask;
  if (!broadcasts_to(mask.shape(), scores) || (!is_floating(mask.dtype()) && mask.dtype() != DType::boolean)) {
    fail(kName, "the mask must be boolean or floating-point, and broadcast to {}, but is {} {}", scores, mask.dtype(),
         mask.shape());
  }
  return mask.dtype() == DType::boolean ? where(mask, zeros({}, {dtype, mask.device()}), kMasked) : mask.to(dtype);
}

/// The same for both masks, in no larger a shape than they have.
Tensor score_bias(const Tensor& scores, const AttentionOptions& options) {
  Tensor bias = mask_bias(options.attn_mask, scores.shape(), scores.dtype());
  if (!options.is_causal) return bias;
  if (!bias.defined()) bias = zeros({}, {scores.dtype(), scores.device()});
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

void check_keys(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  if (query.dim() < 2 || key.dim() < 2 || query.size(-1) != key.size(-1)) {
    fail(kName, "the queries {} and the keys {} must be [..., count, features]", query.shape(), key.shape());
  }
  require_like_query(query, key);
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
    fail(kName, "dropout_p must be between 0 and 1, but is {}", options.dropout_p);
}

void check_values(const Tensor& query, const Tensor& key, const Tensor& value) {
  if (key.dim() < 2 || value.dim() < 2 || key.size(-2) != value.size(-2)) {
    fail(kName, "there must be as many values as keys, but they are {} and {}", value.shape(), key.shape());
  }
  require_like_query(query, value);
}

/// Gives the query heads that share a head of the keys an axis of their own, along which the keys then broadcast.
class HeadGroups {
 public:
  HeadGroups(const Tensor& query, const Tensor& key) {
    if (query.dim() < 3 || key.dim() < 3 || key.size(-3) == 0 || query.size(-3) % key.size(-3) != 0) {
      fail(kName, "with enable_gqa, the heads of the keys {} must divide those of the queries {}", key.shape(),
           query.shape());
    }
    heads_ = query.size(-3);
    groups_ = key.size(-3);
  }

  Tensor split(const Tensor& x) const {
    if (!x.defined() || x.dim() < 3) return x;
    if (x.size(-3) != heads_) return x.unsqueeze(-3);
    Shape shape = x.shape();
    shape[x.dim() - 3] = heads_ / groups_;
    shape.insert(x.dim() - 3, groups_);
    return x.reshape(shape);
  }

  AttentionOptions split(AttentionOptions options) const {
    const Tensor& mask = options.attn_mask;
    if (mask.defined() && mask.dim() >= 3 && mask.size(-3) != heads_ && mask.size(-3) != 1)
      fail(kName, "the mask {} must have one head or all {} of the queries", mask.shape(), heads_);
    options.attn_mask = split(mask);
    options.enable_gqa = false;
    return options;
  }

  static Tensor join(const Tensor& x) { return x.flatten(-4, -3); }

 private:
  int64_t heads_;
  int64_t groups_;
};

Tensor unrounded_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  check_keys(query, key, options);
  const Autocast unrounded(DType::f32);
  const Tensor scores = matmul(at_least_f32(query) * scale_of(query, options), at_least_f32(key).transpose(-2, -1));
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

Shape scores_shape(const Tensor& query, const Tensor& key) {
  Shape rows = query.shape();
  Shape columns = key.shape();
  rows.back() = 1;
  columns.back() = std::exchange(columns[key.dim() - 2], 1);
  return broadcast_shapes(kName, rows, columns);
}

double scale_of(const Tensor& query, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(query.size(-1)));
}

Attention attend_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                              const AttentionOptions& options) {
  check_values(query, key, value);
  const OriginScope origin(kName);
  const Tensor weights = unrounded_weights(query, key, options);
  const DType dtype = dtype_for_matmul(value);
  const Autocast unrounded(DType::f32);
  return {matmul(weights, at_least_f32(value)).to(dtype), weights};
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  const OriginScope origin(kName);
  if (options.enable_gqa) {
    const HeadGroups groups(query, key);
    return HeadGroups::join(attention_weights(groups.split(query), groups.split(key), groups.split(options)));
  }
  return unrounded_weights(query, key, options).to(dtype_for_statistics(query));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const OriginScope origin(kName);
  if (options.enable_gqa) {
    const HeadGroups groups(query, key);
    return HeadGroups::join(scaled_dot_product_attention(groups.split(query), groups.split(key), groups.split(value),
                                                         groups.split(options)));
  }
  check_keys(query, key, options);
  check_values(query, key, value);
  if (!suits_fused_attention(query, key, value, options.attn_mask))
    return attend_with_weights(query, key, value, options).output;
  const Tensor bias = mask_bias(options.attn_mask, scores_shape(query, key), DType::f32);
  const bool is_narrow =
      backend_of(query.device()).traits.attends_in_16_bits && !bias.defined() && options.dropout_p == 0;
  const auto operand = [&](const Tensor& x) { return is_narrow ? for_matmul(x) : at_least_f32(x); };
  return fused_attention(operand(query), operand(key), operand(value), bias, options).to(dtype_for_matmul(value));
}

}  // namespace spool
