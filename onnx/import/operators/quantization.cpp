#include "onnx/import/operators/quantization.h"

#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/matmul.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"

// Quantized operators give the specified results, but compute in floating point, so they are no faster.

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
  return saturated(sums * scale, spread(node, 7, sums, first_axis), node[7].dtype());
}

Tensor quantized_convolution(Call node) {
  const Tensor bias = node.has(8) ? node[8].to(DType::f64) : Tensor();
  return requantized(node, convolve(node, centered(node, 0, 2, 1), centered(node, 3, 5, 0), bias), 1, 1);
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

Tensor centered(Call node, int input, int zero_point, int64_t axis) {
  const Tensor x = node[input].to(DType::f64);
  return x - spread(node, zero_point, x, axis);
}

Tensor saturated(const Tensor& scaled, const Tensor& zero_point, DType dtype) {
  require(dtype == DType::u8 || dtype == DType::i8 || dtype == DType::i16, "Spool cannot quantize to {}", dtype);
  const int highest = dtype == DType::u8 ? 255 : (1 << (8 * size_of(dtype) - 1)) - 1;
  return clamp(round(scaled).to(DType::f64) + zero_point, dtype == DType::u8 ? 0 : -highest - 1, highest).to(dtype);
}

Steps quantize_dynamically(const Tensor& x) {
  if (x.numel() == 0) return {x, ones({}, {x.dtype(), x.device()})};
  const Tensor low = clamp_max(min(x), 0);
  const Tensor high = clamp_min(max(x), 0);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = round(-low / scale);
  return {clamp(round(x / scale) + zero_point, 0, 255) - zero_point, scale};
}

Importers quantization_importers() {
  constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"QuantizeLinear", {"axis block_size output_dtype precision saturate", quantize}},
      {"DequantizeLinear", {"axis block_size output_dtype", dequantize}},
      {"com.microsoft.QuantizeLinear", {"axis", quantize}},
      {"com.microsoft.DequantizeLinear", {"axis", dequantize}},
      {"MatMulInteger",
       {"", [](Call node) { return matmul(centered(node, 0, 2, -2), centered(node, 1, 3, -1)).to(DType::i32); }}},
      {"QLinearMatMul",
       {"",
        [](Call node) {
          return requantized(node, matmul(centered(node, 0, 2, -2), centered(node, 3, 5, -1)), -2, -1);
        }}},
      {"ConvInteger",
       {kWindow,
        [](Call node) { return convolve(node, centered(node, 0, 2, 1), centered(node, 1, 3, 0), {}).to(DType::i32); }}},
      {"QLinearConv", {kWindow, quantized_convolution}},
  };
}

}  // namespace spool::onnx::imported
