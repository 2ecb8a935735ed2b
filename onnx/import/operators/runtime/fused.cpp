#include <algorithm>

#include "onnx/import/operators/activation.h"
#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/ops/elementwise/pointwise.h"

// The matmuls, activations and normalizations that ONNX Runtime's optimizer fuses. They are taken apart again here,
// so that they have gradients and `compile` fuses them in its own way.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor activated(Call node, const Tensor& x, double alpha, double beta) {
  return node.has("activation") ? Activation(node.get<std::string>("activation"), alpha, beta)(x) : x;
}

Tensor fused_convolution(Call node) {
  Reals settings = node.has("activation_params") ? node.get<Reals>("activation_params") : Reals();
  settings.resize(2);
  const Tensor sums = plus_bias(convolve(node, node[0], node[1], node.optional(2)), node.optional(3));
  return activated(node, sums, settings[0], settings[1]);
}

Tensor fused_general_product(Call node) {
  return activated(node, node.run_as("Gemm", {node[0], node[1], node.optional(2)}), node.real("activation_alpha", 0),
                   node.real("activation_beta", node.real("activation_gamma", 0)));
}

Tensor fused_product(Call node) {
  const auto operand = [&](int input, std::string_view batch_flag, std::string_view flag) {
    Tensor x = node[input];
    // The first axis becomes the rows, and the batch axes move up.
    for (int axis = 0; node.flag(batch_flag) && axis + 2 < x.dim(); ++axis) x = x.transpose(axis, axis + 1);
    return node.flag(flag) && x.dim() >= 2 ? x.transpose(-2, -1) : x;
  };
  const Tensor result = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return node.real("alpha", 1) == 1 ? result : result * node.real("alpha", 1);
}

Tensor inverse_spread(const Tensor& x, const Axes& axes, double eps) {
  return reciprocal(sqrt(mean(square(x), axes, {.keepdim = true}) + eps));
}

Tensors simplified_normalization(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(-1, x.dim());
  const double eps = node.real("epsilon", 1e-5);
  const Shape sizes(std::span(x.shape().begin() + axis, x.shape().end()));
  return {rms_norm(x, sizes, {.eps = eps}).to(node[1].dtype()) * node[1],
          node.wants(1) ? inverse_spread(at_least_f32(x), axes_from(axis, x.dim()), eps) : Tensor()};
}

/// The outputs are the result, the mean, the inverse of the standard deviation, and the sum that was normalized.
Tensors skip_normalization(Call node) {
  const bool centers = node.type == "SkipLayerNormalization";
  const Tensor total = plus_bias(node[0] + node[1], node.optional(centers ? 4 : 3));
  const NormalizationOptions options{node[2], centers ? node.optional(3) : Tensor(), node.real("epsilon", 1e-12)};
  Tensors results{(centers ? layer_norm : rms_norm)(total, {total.size(-1)}, options), {}, {}, total};
  if (!node.wants(1) && !node.wants(2)) return results;
  const Tensor average = mean(at_least_f32(total), {-1}, {.keepdim = true});
  results[1] = centers ? average : zeros_like(average);
  results[2] = inverse_spread(total - results[1], {-1}, options.eps);
  return results;
}

/// The second output counts the tokens of each sequence that the mask keeps.
Tensors embedding_normalization(Call node) {
  const Tensor tokens = node[0];
  require(tokens.dim() == 2, "the tokens must be [batch, sequence], but are {}", tokens.shape());
  const Tensor positions = node.has(8) ? node[8] : arange(tokens.size(1), {.device = node.device});
  Tensor total = embedding(tokens, node[2]) + embedding(positions, node[3]);
  if (node.has(1)) total = total + embedding(node[1], node[4]);
  const Tensor lengths = node.has(7) ? sum(node[7] == 1, {1}) : zeros({tokens.size(0)}, {.device = node.device});
  return {layer_norm(total, {total.size(-1)}, {node[5], node[6], node.real("epsilon", 1e-12)}), lengths.to(DType::i32),
          total};
}

}  // namespace

Importers runtime_fused_importers() {
  return {
      {"com.microsoft.FusedConv",
       {"activation activation_params auto_pad dilations group kernel_shape pads strides", fused_convolution}},
      {"com.microsoft.FusedGemm",
       {"activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
        fused_general_product}},
      {"com.microsoft.FusedMatMul", {"alpha transA transB transBatchA transBatchB", fused_product}},
      {"com.microsoft.Gelu", {"", [](Call node) { return gelu(node[0]); }}},
      {"com.microsoft.BiasGelu", {"", [](Call node) { return gelu(node[0] + node[1]); }}},
      {"com.microsoft.FastGelu",
       {"", [](Call node) { return gelu(plus_bias(node[0], node.optional(1)), GeluForm::tanh); }}},
      {"com.microsoft.QuickGelu",
       {"alpha", [](Call node) { return node[0] * sigmoid(node[0] * node.real("alpha", 1.702)); }}},
      {"SimplifiedLayerNormalization", {"axis epsilon stash_type", simplified_normalization}},
      {"com.microsoft.SkipLayerNormalization", {"epsilon", skip_normalization}},
      {"com.microsoft.SkipSimplifiedLayerNormalization", {"epsilon", skip_normalization}},
      {"com.microsoft.EmbedLayerNormalization", {"epsilon mask_index_type", embedding_normalization}},
  };
}

}  // namespace spool::onnx::imported
