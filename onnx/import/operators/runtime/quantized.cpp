#include "onnx/import/operators/common.h"
#include "onnx/import/operators/quantization.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"

// ONNX Runtime's quantized operators. Their matmuls take integers. The others dequantize, compute in floating point,
// and quantize again.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

/// An input that is followed by its scale and its zero point.
Tensor real_values(Call node, int input) {
  return centered(node, input, input + 2, 0).to(DType::f32) * node[input + 1].reshape({});
}

/// By the scale at that input, and the zero point after it.
Tensor quantized(Call node, const Tensor& values, int scale, DType dtype) {
  return saturated(values / node[scale].reshape({}), spread(node, scale + 1, values, 0), dtype);
}

Importer of_one(std::string_view attributes, std::string_view type) {
  return {attributes, [type](Call node) {
            Tensor x = real_values(node, 0);
            const bool is_last = node.flag("channels_last");
            for (int axis = x.dim() - 1; is_last && axis > 1; --axis) x = x.transpose(axis, axis - 1);
            x = node.run_as(type, {x});
            for (int axis = 1; is_last && axis + 1 < x.dim(); ++axis) x = x.transpose(axis, axis + 1);
            return quantized(node, x, 3, node[0].dtype());
          }};
}

Importer of_two(Tensor (*function)(const Operand&, const Operand&)) {
  return {"", [function](Call node) {
            return quantized(node, function(real_values(node, 0), real_values(node, 3)), 6, node[0].dtype());
          }};
}

Tensor quantized_softmax(Call node) {
  const Tensor x = real_values(node, 0);
  const int axis = node.axis(-1, x.dim());
  const Tensor shares =
      node.get<int64_t>("opset") < 13 ? softmax(as_matrix(x, axis), 1).reshape(x.shape()) : softmax(x, axis);
  return quantized(node, shares, 3, node[0].dtype());
}

Tensor quantized_concatenation(Call node) {
  Tensors parts;
  for (int input = 2; input < node.input_count(); input += 3) parts.push_back(real_values(node, input));
  return quantized(node, node.run_as("Concat", parts), 0, node[1].dtype());
}

Tensor quantized_choice(Call node) {
  return quantized(node, where(node[0], real_values(node, 1), real_values(node, 4)), 7, node[1].dtype());
}

/// Without a scale for the result, that stays real.
Tensor quantized_general_product(Call node) {
  require(node[0].dim() == 2 && node[3].dim() == 2, "it takes matrices, but got {} and {}", node[0].shape(),
          node[3].shape());
  const Tensor a = node.flag("transA") ? node[0].transpose(0, 1) : node[0];
  const Tensor b = node.flag("transB") ? node[3].transpose(0, 1) : node[3];
  const Tensor sums = plus_bias(
      integer_matmul(a, zero_point_of(node, 2, a, node.flag("transA") ? 1 : 0), b, zero_point_of(node, 5, b, 1)),
      node.optional(6));
  const Tensor values = sums.to(DType::f32) * (node[1].reshape({}) * spread(node, 4, sums, 1) * node.real("alpha", 1));
  return node.has(7) ? quantized(node, values, 7, node[8].dtype()) : values;
}

/// `left` times the integer matrix at input 1. The other numbers say where its scale, its zero point and the bias are.
Tensor scaled_product(Call node, const Quantized& left, int scale, int zero_point, int bias) {
  const Rescaling rescaling{left.scale * node[scale], node.optional(bias)};
  return integer_matmul(left.values, left.zero_point, node[1], zero_point_of(node, zero_point, node[1], -1), rescaling)
      .to(node[scale].dtype());
}

Tensor integer_product_to_reals(Call node) {
  return scaled_product(node, {node[0], spread(node, 2, node[0], -1), zero_point_of(node, 4, node[0], -1)}, 3, 5, 6);
}

/// Inputs 2 to 6 are the tables and the normalization's weights. Their scales start at 8, and their zero points at 13.
Results quantized_embedding_normalization(Call node) {
  NodeCall plain = node;
  plain.inputs.resize(8);
  for (int input = 2; input <= 6; ++input) {
    if (node.has(input)) plain.inputs[input] = {(node[input].to(DType::f32) - node[input + 11]) * node[input + 6]};
  }
  return importers().at("com.microsoft.EmbedLayerNormalization").run(plain);
}

/// Each byte along the last axis holds 8 / `bits` numbers, the first in its lowest bits.
Tensor unpacked(const Tensor& bytes, int64_t bits) {
  Tensors numbers;
  for (int64_t shift = 0; shift < 8; shift += bits)
    numbers.push_back(floor_divide(bytes, 1 << shift) & ((1 << bits) - 1));
  return stack(numbers, -1).flatten(-2);
}

/// Each row of the weight comes in blocks, which have a scale and a zero point each.
Tensor product_with_few_bits(Call node) {
  const int64_t bits = node.integer("bits", 4);
  const int64_t rows = node.get<int64_t>("N");
  const int64_t columns = node.get<int64_t>("K");
  const int64_t block = node.get<int64_t>("block_size");
  require(bits == 2 || bits == 4 || bits == 8, "Spool takes 2, 4 or 8 bits, not {}", bits);
  require(!node.has(4), "Spool lacks g_idx");
  require(rows > 0 && columns > 0 && block > 0 && node[1].dtype() == DType::u8,
          "N, K and block_size must be positive, and the weight must be u8");
  const int64_t blocks = (columns - 1) / block + 1;
  const DType dtype = node[0].dtype();
  Operand zero_points = 1 << (bits - 1);
  if (node.has(3)) {
    const Tensor given = node[3].reshape({rows, -1});
    zero_points =
        (is_floating(given.dtype()) ? given : unpacked(given, bits)).slice(1, 0, blocks).unsqueeze(2).to(dtype);
  }
  const Tensor steps =
      unpacked(node[1].reshape({rows, -1}), bits).reshape({rows, blocks, block}).to(dtype) - zero_points;
  const Tensor weight = (steps * node[2].reshape({rows, blocks, 1})).flatten(1).slice(1, 0, columns);
  return linear(node[0], weight, node.optional(5));
}

}  // namespace

Importers runtime_quantized_importers() {
  return {
      {"com.microsoft.QLinearAdd", of_two(operator+)},
      {"com.microsoft.QLinearMul", of_two(operator*)},
      {"com.microsoft.QLinearSigmoid", of_one("", "Sigmoid")},
      {"com.microsoft.QLinearLeakyRelu", of_one("alpha", "LeakyRelu")},
      {"com.microsoft.QLinearGlobalAveragePool", of_one("channels_last", "GlobalAveragePool")},
      {"com.microsoft.QLinearAveragePool",
       of_one("auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", "AveragePool")},
      {"com.microsoft.QLinearSoftmax", {"axis opset", quantized_softmax}},
      {"com.microsoft.QLinearConcat", {"axis", quantized_concatenation}},
      {"com.microsoft.QLinearWhere", {"", quantized_choice}},
      {"com.microsoft.QEmbedLayerNormalization", {"epsilon mask_index_type", quantized_embedding_normalization}},
      {"com.microsoft.QGemm", {"alpha transA transB", quantized_general_product}},
      {"com.microsoft.MatMulIntegerToFloat", {"", integer_product_to_reals}},
      {"com.microsoft.DynamicQuantizeMatMul",
       {"", [](Call node) { return scaled_product(node, quantize_dynamically(node[0]), 2, 3, 4); }}},
      // The level of accuracy is the least that a runtime must have.
      {"com.microsoft.MatMulNBits", {"K N accuracy_level bits block_size", product_with_few_bits}},
  };
}

}  // namespace spool::onnx::imported
