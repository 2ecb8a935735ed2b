#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/import/fusion.h"
#include "onnx/import/operators/common.h"
#include "onnx/import/operators/quantization.h"
#include "spool/ops/activation.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/matmul/attention.h"
#include "src/ops/matmul/fused_attention.h"
#include "src/ops/spatial/convolution.h"

// Each fusion says when its op gives what its nodes would. In any other call, the nodes run as they are.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;
using P = Pattern;

/// Whether these inputs are tensors of one floating-point dtype, which autocast leaves alone.
bool are_like_reals(Call node, std::initializer_list<int> inputs) {
  const Tensor& first = node.inputs[*inputs.begin()].tensor;
  return std::ranges::all_of(inputs, [&](int input) {
    const Tensor& x = node.inputs[input].tensor;
    return x.defined() && is_floating(x.dtype()) && dtype_for_matmul(x) == first.dtype();
  });
}

bool is_known_number(Call node, int input) {
  return node.has(input) && node.inputs[input].on_host && node.where_it_is(input).dim() == 0;
}

bool is_last_axis(int64_t axis, const Tensor& x) { return x.dim() > 0 && (axis == -1 || axis == x.dim() - 1); }

bool has_softmax_on_last_axis(Call node, const Tensor& x) {
  return is_last_axis(node.integer("axis", node.opset < 13 ? 1 : -1), x);
}

namespace linear_layer {

enum : std::uint8_t { kX, kWeight, kBias };

bool applies(Call node) {
  if (!are_like_reals(node, {kX, kWeight, kBias})) return false;
  const Tensor& x = node.where_it_is(kX);
  const Tensor& weight = node.where_it_is(kWeight);
  const Tensor& bias = node.where_it_is(kBias);
  return weight.dim() == 2 && bias.dim() > 0 && bias.dim() <= x.dim() && x.size(-1) == weight.size(0) &&
         bias.numel() == weight.size(1) && bias.size(-1) == weight.size(1);
}

Tensor run(Call node) { return linear(node[kX], node[kWeight].transpose(0, 1), node[kBias].flatten()); }

Fusion fusion() {
  return {P::node("Add", {P::node("MatMul", {P::input(kX), P::input(kWeight)}), P::input(kBias)}), {"", run, applies}};
}

}  // namespace linear_layer

namespace layer_normalization {

enum : std::uint8_t { kX, kEpsilon, kWeight, kBias };

bool applies(Call node) {
  if (!are_like_reals(node, {kX, kEpsilon, kWeight, kBias}) || !is_known_number(node, kEpsilon)) return false;
  const Tensor& x = node.where_it_is(kX);
  const Integers axes = node.integers("axes", {});
  return axes.size() == 1 && is_last_axis(axes[0], x) && node.flag("keepdims", true) && x.numel() > 0 &&
         node.real(kEpsilon) >= 0 && node.where_it_is(kWeight).shape() == Shape{x.size(-1)} &&
         node.where_it_is(kBias).shape() == Shape{x.size(-1)};
}

Tensor run(Call node) {
  return layer_norm(node[kX], {node[kX].size(-1)}, {node[kWeight], node[kBias], node.real(kEpsilon)});
}

Fusion fusion() {
  const P centered = P::node("Sub", {P::input(kX), P::node("ReduceMean", {P::input(kX)})});
  const P variance = P::node("ReduceMean", {P::node("Pow", {centered, P::number(2)})});
  const P normalized = P::node("Div", {centered, P::node("Sqrt", {P::node("Add", {variance, P::input(kEpsilon)})})});
  return {P::node("Add", {P::node("Mul", {normalized, P::input(kWeight)}), P::input(kBias)}), {"", run, applies}};
}

}  // namespace layer_normalization

/// PyTorch's exporter replaces the NaN of a row that is all masked by zeros, which would leave NaN in the gradient.
namespace guarded_softmax {

bool applies(Call node) { return are_like_reals(node, {0}) && has_softmax_on_last_axis(node, node.where_it_is(0)); }

Tensor run(Call node) {
  const Tensor sees_any = any(node[0] != -INFINITY, -1, {.keepdim = true});
  const Tensor weights = softmax(where(sees_any, node[0], 0), -1);
  return where(sees_any & ~isnan(weights), weights, 0);
}

Fusion fusion() {
  const P weights = P::node("Softmax", {P::input(0)});
  return {P::node("Where", {P::node("IsNaN", {weights}), P::number(0), weights}), {"", run, applies}, true};
}

}  // namespace guarded_softmax

namespace attention {

enum : std::uint8_t { kQuery, kTransposedKey, kValue, kDivisor, kFactor, kMask };

bool applies(Call node) {
  if (!are_like_reals(node, {kQuery, kTransposedKey, kValue})) return false;
  const Tensor& query = node.where_it_is(kQuery);
  const Tensor& key = node.where_it_is(kTransposedKey);
  const Tensor& value = node.where_it_is(kValue);
  const int rank = query.dim();
  const auto has_its_heads = [&](const Tensor& x) {
    return x.dim() == rank && std::equal(x.shape().begin(), x.shape().end() - 2, query.shape().begin());
  };
  const auto can_scale = [&](int input) { return !node.has(input) || is_known_number(node, input); };
  if (rank < 2 || !has_its_heads(key) || !has_its_heads(value) || query.size(-1) != key.size(-2) ||
      key.size(-1) != value.size(-2) || !can_scale(kDivisor) || !can_scale(kFactor) ||
      !has_softmax_on_last_axis(node, query) || node.dtype("to", query.dtype()) != query.dtype() ||
      query.device() != node.device) {
    return false;
  }
  const Tensor keys = key.transpose(-2, -1);
  const Tensor mask = node.has(kMask) ? node.where_it_is(kMask) : Tensor();
  const bool takes_mask = !mask.defined() || (are_like_reals(node, {kQuery, kMask}) &&
                                              broadcasts_to(mask.shape(), scores_shape(query, keys)));
  return takes_mask && suits_fused_attention(query, keys, value, mask);
}

Tensor run(Call node) {
  const auto or_one = [&](int input) { return node.has(input) ? node.real(input) : 1; };
  return scaled_dot_product_attention(node[kQuery], node[kTransposedKey].transpose(-2, -1), node[kValue],
                                      {.attn_mask = node.optional(kMask), .scale = or_one(kFactor) / or_one(kDivisor)});
}

Fusion fusion() {
  const P products = P::node("MatMul", {P::input(kQuery), P::input(kTransposedKey)});
  const P scaled = P::maybe("Mul", {P::maybe("Div", {products, P::input(kDivisor)}), P::input(kFactor)});
  const P weights = P::maybe("Cast", {P::node("Softmax", {P::maybe("Add", {scaled, P::input(kMask)})})});
  return {P::node("MatMul", {weights, P::input(kValue)}), {"", run, applies}};
}

}  // namespace attention

/// Exporters multiply `x`, a half and `1 + share` in any order.
void add_gelu(std::vector<Fusion>& all, const P& share, Tensor (*run)(Call)) {
  const P x = P::input(0);
  const P half = P::number(0.5);
  const P rest = P::node("Add", {share, P::number(1)});
  const Importer importer{"", run,
                          [](Call node) { return are_like_reals(node, {0}) && node.where_it_is(0).dim() > 0; }};
  all.push_back({P::node("Mul", {P::node("Mul", {rest, x}), half}), importer});
  all.push_back({P::node("Mul", {P::node("Mul", {rest, half}), x}), importer});
  all.push_back({P::node("Mul", {P::node("Mul", {half, x}), rest}), importer});
}

void add_gelus(std::vector<Fusion>& all) {
  const P x = P::input(0);
  add_gelu(all, P::node("Erf", {P::node("Div", {x, P::number(std::numbers::sqrt2)})}),
           [](Call node) { return gelu(node[0]); });
  const P cubic = P::node("Add", {x, P::node("Mul", {P::node("Pow", {x, P::number(3)}), P::number(0.044715)})});
  add_gelu(all, P::node("Tanh", {P::node("Mul", {cubic, P::number(std::sqrt(2 / std::numbers::pi))})}),
           [](Call node) { return gelu(node[0], GeluForm::tanh); });
}

namespace clamped_convolution {

enum : std::uint8_t { kX, kWeight, kBias, kLow, kHigh };

bool can_rectify(Call node) { return node.has(kX) && !node.inputs[kX].on_host && can_clamp_convolution(node[kX]); }

bool can_clip(Call node) {
  return can_rectify(node) && is_known_number(node, kLow) && is_known_number(node, kHigh) &&
         node.real(kLow) <= node.real(kHigh);
}

Tensor run(Call node) {
  const auto bound = [&](int input) { return static_cast<float>(node.real(input)); };
  const ir::Bounds bounds = node.has(kLow) ? ir::Bounds{bound(kLow), bound(kHigh)} : ir::Bounds{.low = 0};
  return convolve(node, node[kX], node[kWeight], node.optional(kBias), bounds);
}

void add_to(std::vector<Fusion>& all) {
  const P sums = P::node("Conv", {P::input(kX), P::input(kWeight), P::input(kBias)});
  all.push_back({P::node("Relu", {sums}), {"", run, can_rectify}});
  all.push_back({P::node("Clip", {sums, P::input(kLow), P::input(kHigh)}), {"", run, can_clip}});
}

}  // namespace clamped_convolution

namespace quantized_layer {

enum : std::uint8_t { kX, kWeight, kXZero, kWeightZero, kScale, kBias };

bool applies(Call node) {
  return are_like_reals(node, {kScale, kBias}) && node.where_it_is(kScale).dtype() == DType::f32 &&
         node.dtype("to", std::nullopt) == DType::f32;
}

Tensor run(Call node) {
  return centered_product(node, kX, kXZero, kWeight, kWeightZero, -2, {node[kScale], node[kBias]});
}

Fusion fusion() {
  const P sums = P::node("MatMulInteger", {P::input(kX), P::input(kWeight), P::input(kXZero), P::input(kWeightZero)});
  return {P::node("Add", {P::node("Mul", {P::node("Cast", {sums}), P::input(kScale)}), P::input(kBias)}),
          {"", run, applies}};
}

}  // namespace quantized_layer

}  // namespace

const std::vector<Fusion>& fusions() {
  static const auto& all = *new std::vector([] {
    std::vector list{guarded_softmax::fusion(), layer_normalization::fusion(), attention::fusion(),
                     linear_layer::fusion(), quantized_layer::fusion()};
    add_gelus(list);
    clamped_convolution::add_to(list);
    return list;
  }());
  return all;
}

}  // namespace spool::onnx::imported
