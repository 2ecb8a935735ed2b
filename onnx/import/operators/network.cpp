#include <algorithm>

#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/grad_mode.h"
#include "spool/ops/indexing.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/pooling.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/dispatch/node.h"

// Matmuls, normalization and dropout.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor general_product(Call node) {
  require(node[0].dim() == 2 && node[1].dim() == 2, "it takes matrices, but got {} and {}", node[0].shape(),
          node[1].shape());
  const Tensor a = as_reals(node.flag("transA") ? node[0].transpose(0, 1) : node[0]);
  const Tensor weight = as_reals(node.flag("transB") ? node[1] : node[1].transpose(0, 1));
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Tensor offset = node.has(2) && beta != 0 ? as_reals(node[2]) : Tensor();
  const bool is_plain = alpha == 1 && (!offset.defined() || (beta == 1 && offset.shape() == Shape{weight.size(0)}));
  Tensor result = is_plain ? linear(a, weight, offset) : linear(a, weight) * alpha;
  if (!is_plain && offset.defined()) result = result + offset * beta;
  return is_floating(node[0].dtype()) ? result : result.to(node[0].dtype());
}

Tensor product(Call node) {
  const Tensor result = matmul(as_reals(node[0]), as_reals(node[1]));
  return is_floating(node[0].dtype()) ? result : result.to(node[0].dtype());
}

Tensor sum_by_equation(Call node) {
  Tensors operands = node.all_from(0);
  std::ranges::transform(operands, operands.begin(), as_reals);
  const Tensor result = einsum(node.get<std::string>("equation"), operands);
  return is_floating(node[0].dtype()) ? result : result.to(node[0].dtype());
}

/// By Gaussian elimination, with the largest element of each column as its pivot.
Tensor determinant(Call node) {
  Tensor rest = node[0].to(DType::f64);
  require(rest.dim() >= 2 && rest.size(-1) == rest.size(-2), "it takes square matrices, but got {}", rest.shape());
  Tensor result = ones(Shape(std::span(rest.shape().begin(), rest.dim() - 2)), {DType::f64, node.device});
  while (rest.size(-1) > 0) {
    const Tensor rows = arange(rest.size(-1), {.device = node.device}).unsqueeze(1);
    const Tensor chosen = argmax(abs(rest.slice(-1, 0, 1)), -2, {.keepdim = true});
    rest = gather(rest, -2, where(rows == 0, chosen, where(rows == chosen, 0, rows)).expand(rest.shape()));
    const Tensor top = rest.slice(-2, 0, 1);
    const Tensor below = rest.slice(-2, 1);
    const Tensor pivot = top.slice(-1, 0, 1);
    result = result * where(chosen == 0, pivot, -pivot).reshape(result.shape());
    rest = below.slice(-1, 1) - below.slice(-1, 0, 1) / where(pivot == 0, 1, pivot) * top.slice(-1, 1);
  }
  return result.to(node[0].dtype());
}

/// ONNX's running variance is the biased one, and its momentum is the share that is kept.
Tensors batch_normalization(Call node) {
  require(node.flag("spatial", true), "Spool lacks spatial = 0");
  const Tensor x = node[0].dim() == 1 ? node[0].unsqueeze(1) : node[0];
  const bool file_trains = node.flag("training_mode") || (node.opset < 14 && node.output_count() > 1);
  // As in Spool's own layer, a frozen one keeps its statistics.
  const bool model_trains = node.is_training && !node[1].impl().is_frozen;
  BatchNormOptions options{
      .weight = node[1], .bias = node[2], .training = file_trains || model_trains, .eps = node.real("epsilon", 1e-5)};
  if (!options.training) return {batch_norm(x, node[3], node[4], options).reshape(node[0].shape())};

  options.momentum = 1;
  const Tensor batch_mean = zeros_like(node[3]);
  const Tensor unbiased = zeros_like(node[4]);
  const Tensor result = batch_norm(x, batch_mean, unbiased, options).reshape(node[0].shape());
  if (x.numel() == 0) return {result, node[3], node[4]};
  const NoGrad statistics;
  const double count = static_cast<double>(x.numel()) / static_cast<double>(x.size(1));
  const double kept = node.real("momentum", 0.9);
  const Tensor running_mean = node[3] * kept + batch_mean * (1 - kept);
  const Tensor running_variance = node[4] * kept + unbiased * ((1 - kept) * (count - 1) / count);
  if (model_trains && !dispatch_context().is_recomputing && !node.inputs[3].on_host &&
      node[3].impl().storage->is_weight && node[4].impl().storage->is_weight) {
    node[3].copy_(running_mean);
    node[4].copy_(running_variance);
  }
  return {result, running_mean, running_variance};
}

Shape normalized_sizes(Call node) {
  const Shape& shape = node.where_it_is(0).shape();
  return Shape(std::span(shape.begin() + node.axis(-1, shape.size()), shape.end()));
}

bool is_plain_normalization(Call node) {
  const auto fits = [&](int input) {
    return !node.has(input) || node.where_it_is(input).shape() == normalized_sizes(node);
  };
  return fits(1) && fits(2) && !node.wants(1) && !node.wants(2) &&
         node.where_it_is(0).dtype() == node.where_it_is(1).dtype();
}

Tensor over_last_axes(Call node) {
  const NormalizationOptions options{node[1], node.optional(2), node.real("epsilon", 1e-5)};
  return (node.type == "LayerNormalization" ? layer_norm : rms_norm)(node[0], normalized_sizes(node), options);
}

Tensor local_response(Call node) {
  const Tensor x = node[0];
  const int64_t size = std::clamp<int64_t>(node.get<int64_t>("size"), 0, INT32_MAX);
  // The channels become the length of a signal.
  const Tensor squares = square(x).reshape({x.size(0), x.size(1), -1}).transpose(1, 2);
  const Tensor means = avg_pool1d(squares, size, {.stride = 1, .padding = Padding::uneven((size - 1) / 2, size / 2)});
  return x * pow(means.transpose(1, 2).reshape(x.shape()) * node.real("alpha", 1e-4) + node.real("bias", 1),
                 -node.real("beta", 0.75));
}

Tensors drop(Call node) {
  const Tensor x = node[0];
  const double ratio = node.has(1) ? node.real(1) : node.real("ratio", 0.5);
  const bool trains = node.is_training || (node.has(2) && node.integer(2) != 0);
  std::optional<LocalRandom> own;
  if (node.has("seed") && !node.is_training)
    own.emplace(RandomState{.seed = static_cast<std::uint64_t>(node.get<int64_t>("seed"))});
  if (!node.wants(1)) return {dropout(x, {ratio, trains})};
  const Tensor factors = dropout(ones_like(x), {ratio, trains});
  return {x * factors, (factors != 0).to(node.opset < 10 ? x.dtype() : DType::boolean)};
}

}  // namespace

Importers network_importers() {
  return {
      {"Gemm", {"alpha beta broadcast transA transB", general_product}},
      {"MatMul", {"", product}},
      {"Det", {"", determinant}},
      {"Einsum", {"equation", sum_by_equation}},
      {"BatchNormalization", {"epsilon is_test momentum spatial training_mode", batch_normalization}},
      {"InstanceNormalization",
       {"epsilon", [](Call node) { return instance_norm(node[0], {node[1], node[2], node.real("epsilon", 1e-5)}); }}},
      {"LayerNormalization", {"axis epsilon stash_type", over_last_axes, is_plain_normalization}},
      {"RMSNormalization", {"axis epsilon stash_type", over_last_axes, is_plain_normalization}},
      {"LRN", {"alpha beta bias size", local_response}},
      {"Dropout", {"is_test ratio seed", drop}},
  };
}

}  // namespace spool::onnx::imported
