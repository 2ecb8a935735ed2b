#include "onnx/import/operators/quantization.h"

#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/rearranging.h"
#include "src/ops/elementwise/pointwise.h"

// Matmuls and convolutions of integers are exact. What goes between them is computed in floating point.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

DType dtype_or(Call node, std::string_view name, DType otherwise) {
  return node.integer(name, 0) == 0 ? otherwise : node.dtype(name, std::nullopt);
}

Tensor quantize(Call node) {
  const DType precision = dtype_or(node, "precision", node[1].dtype());
  const Tensor x = node[0].to(precision);
  const int64_t axis = node.integer("axis", 1);
  const DType dtype = dtype_or(node, "output_dtype", node.has(2) ? node[2].dtype() : DType::u8);
  return saturated(x / spread(node, 1, x, axis).to(precision), spread(node, 2, x, axis), dtype);
}

Tensor dequantize(Call node) {
  const int64_t axis = node.integer("axis", 1);
  return (centered(node, 0, 2, axis) * spread(node, 1, node[0], axis))
      .to(dtype_or(node, "output_dtype", node[1].dtype()));
}

/// The inputs are two operands and then the result, each with its scale and its zero point.
Tensor requantized(Call node, const Tensor& sums, int64_t first_axis, int64_t second_axis) {
  const Tensor scale =
      spread(node, 1, sums, first_axis) * spread(node, 4, sums, second_axis) / spread(node, 6, sums, first_axis);
  return saturated(sums.to(DType::f64) * scale, spread(node, 7, sums, first_axis), node[7].dtype());
}

Tensor centered_convolution(Call node, int x, int x_zero, int weight, int weight_zero) {
  return convolve_integers(node, node[x], zero_point_of(node, x_zero, node[x], 1), node[weight],
                           zero_point_of(node, weight_zero, node[weight], 0));
}

Tensor quantized_convolution(Call node) {
  const Tensor sums = centered_convolution(node, 0, 2, 3, 5).to(DType::f64);
  return requantized(node, node.has(8) ? sums + spread(node, 8, sums, 1) : sums, 1, 1);
}

Tensors dynamic_quantization(Call node) {
  const auto [values, scale, zero_point] = quantize_dynamically(node[0]);
  return {values, scale, zero_point};
}

}  // namespace

Tensor spread(Call node, int input, const Tensor& x, int64_t axis) {
  if (!node.has(input)) return zeros({}, {.device = node.device});
  const Tensor given = node[input];
  if (given.numel() == 1) return given.reshape({});
  const int resolved = resolve_axis(node.type, axis, x.dim());
  if (const int64_t block = node.integer("block_size", 0); block > 0) {
    return repeat_interleave(given, std::min(block, x.size(resolved)), resolved).slice(resolved, 0, x.size(resolved));
  }
  return given.dim() == 1 ? given.reshape(along_axis(resolved, x.dim(), given.numel())) : given;
}

Tensor zero_point_of(Call node, int input, const Tensor& x, int64_t axis) {
  return node.has(input) ? spread(node, input, x, axis) : Tensor();
}

Tensor centered(Call node, int input, int zero_point, int64_t axis) {
  const Tensor x = node[input].to(size_of(node[input].dtype()) <= 2 ? DType::f32 : DType::f64);
  return node.has(zero_point) ? x - spread(node, zero_point, x, axis) : x;
}

Tensor centered_product(Call node, int a, int a_zero, int b, int b_zero, int64_t row_axis, const Rescaling& rescaling) {
  return integer_matmul(node[a], zero_point_of(node, a_zero, node[a], row_axis), node[b],
                        zero_point_of(node, b_zero, node[b], -1), rescaling);
}

Tensor saturated(const Tensor& scaled, const Tensor& zero_point, DType dtype) {
  require(dtype == DType::u8 || dtype == DType::i8 || dtype == DType::i16, "Spool cannot quantize to {}", dtype);
  const int highest = dtype == DType::u8 ? 255 : (1 << (8 * size_of(dtype) - 1)) - 1;
  return clamp(at_least_f32(round(scaled)) + zero_point, dtype == DType::u8 ? 0 : -highest - 1, highest).to(dtype);
}

Importers quantization_importers() {
  constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"QuantizeLinear", {"axis block_size output_dtype precision saturate", quantize}},
      {"DequantizeLinear", {"axis block_size output_dtype", dequantize}},
      {"com.microsoft.QuantizeLinear", {"axis", quantize}},
      {"com.microsoft.DequantizeLinear", {"axis", dequantize}},
      {"DynamicQuantizeLinear", {"", dynamic_quantization}},
      {"MatMulInteger", {"", [](Call node) { return centered_product(node, 0, 2, 1, 3); }}},
      {"QLinearMatMul", {"", [](Call node) { return requantized(node, centered_product(node, 0, 2, 3, 5), -2, -1); }}},
      {"ConvInteger", {kWindow, [](Call node) { return centered_convolution(node, 0, 2, 1, 3); }}},
      {"QLinearConv", {kWindow, quantized_convolution}},
  };
}

}  // namespace spool::onnx::imported
