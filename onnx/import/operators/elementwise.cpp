#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/ops/activation.h"
#include "spool/ops/creation.h"
#include "src/state/host_bytes.h"

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Importer unary(Tensor (*function)(const Tensor&)) {
  return {"", [function](Call node) { return function(node[0]).to(node.where_it_is(0).dtype()); }};
}

/// A scalar on the host goes into the kernel as a number. Before opset 7, `axis` says where the second operand's axes
/// start.
Importer binary(Tensor (*function)(const Operand&, const Operand&)) {
  return {"axis broadcast", [function](Call node) {
            const Operand second = node.operand(1);
            if (is_literal(second.tensor())) return function(node[0], second);
            Tensor aligned = second.tensor();
            const int rank = node.where_it_is(0).dim();
            while (node.has("axis") && aligned.dim() < rank - node.axis(0, rank)) aligned = aligned.unsqueeze(-1);
            const bool is_alike = aligned.dtype() == node.where_it_is(0).dtype();
            return function(is_alike ? node.operand(0) : node[0], aligned);
          }};
}

Importer variadic(Tensor (*function)(const Operand&, const Operand&)) {
  return {"", [function](Call node) {
            Tensor result = node[0];
            for (int input = 1; input < node.input_count(); ++input) result = function(result, node.operand(input));
            return node.type == "Mean" ? result / node.input_count() : result;
          }};
}

Tensor divide(const Operand& a, const Operand& b) {
  if (is_floating(a.tensor().dtype())) return a / b;
  return floor_divide(a - fmod(a, b), b);
}

/// The result has the base's dtype.
Tensor power(const Operand& base, const Operand& exponent) {
  const Tensor& x = base.tensor();
  if (is_literal(x)) return pow(base, exponent).to(exponent.tensor().dtype());
  return pow(is_floating(exponent.tensor().dtype()) ? as_reals(x) : x, exponent).to(x.dtype());
}

Tensor shift(Call node) {
  const Tensor x = node[0];
  const Tensor factor = pow(2, minimum(node[1], 8 * size_of(x.dtype())).to(DType::f64)).to(DType::i64);
  require(x.dtype() == DType::u8, "Spool shifts only u8");
  return (node.choice("direction", {"LEFT", "RIGHT"}) == 0 ? x.to(DType::i64) * factor
                                                           : floor_divide(x.to(DType::i64), factor))
      .to(x.dtype());
}

Tensor clip(Call node) {
  const auto bound = [&](int input, std::string_view name) -> std::optional<Operand> {
    if (node.has(input)) return node.operand(input);
    return node.has(name) ? std::optional<Operand>(node.get<double>(name)) : std::nullopt;
  };
  const std::optional<Operand> low = bound(1, "min");
  const std::optional<Operand> high = bound(2, "max");
  if (low && high) return clamp(node[0], *low, *high);
  if (low) return clamp_min(node[0], *low);
  return high ? clamp_max(node[0], *high) : node[0];
}

Tensor is_infinite(Call node) {
  const Tensor x = node[0];
  return isinf(x) & (((x > 0) & node.flag("detect_positive", true)) | ((x < 0) & node.flag("detect_negative", true)));
}

/// It reads only the dtype of its second input, so a constant stays on the host.
Datum cast_like(Call node) {
  const bool on_host = node.inputs.at(0).on_host;
  const LazyMode::Scope scope(on_host ? nullptr : LazyMode::active());
  return {.tensor = node.where_it_is(0).to(node.where_it_is(1).dtype()), .on_host = on_host};
}

Tensor bit_cast(Call node) {
  const Tensor x = node[0];
  const DType dtype = node.dtype("to", std::nullopt);
  require(size_of(dtype) == size_of(x.dtype()), "{} and {} differ in size", x.dtype(), dtype);
  return from_host(HostBytes(x).view().data(), dtype == DType::boolean ? DType::u8 : dtype, x.numel(), x.shape(),
                   {dtype, node.device});
}

Tensor parametric_relu(Call node) {
  const Tensor x = node[0];
  // Before opset 7, the slopes are by channel.
  return node.opset < 7 ? prelu(x, node[1].flatten()) : where(x < 0, x * node[1], x);
}

Tensor choose(Call node) {
  const Operand otherwise = node.operand(2);
  return where(node[0], is_literal(otherwise.tensor()) ? node[1] : node.operand(1), otherwise)
      .to(node.where_it_is(1).dtype());
}

}  // namespace

Importers elementwise_importers() {
  return {
      {"Abs", unary(abs)},
      {"Neg", unary(operator-)},
      {"Sign", unary(sign)},
      {"Floor", unary(floor)},
      {"Ceil", unary(ceil)},
      {"Round", unary(round)},
      {"Exp", unary(exp)},
      {"Log", unary(log)},
      {"Sqrt", unary(sqrt)},
      {"Reciprocal", unary(reciprocal)},
      {"Erf", unary(erf)},
      {"Sin", unary(sin)},
      {"Cos", unary(cos)},
      {"Tan", unary(tan)},
      {"Asin", unary(asin)},
      {"Acos", unary(acos)},
      {"Atan", unary(atan)},
      {"Sinh", unary(sinh)},
      {"Cosh", unary(cosh)},
      {"Tanh", unary(tanh)},
      {"Asinh", unary(asinh)},
      {"Acosh", unary(acosh)},
      {"Atanh", unary(atanh)},
      {"Relu", unary(relu)},
      {"Sigmoid", unary(sigmoid)},
      {"HardSwish", unary(hardswish)},
      {"Softsign", unary(softsign)},
      {"Mish", unary(mish)},
      {"Not", unary(logical_not)},
      {"BitwiseNot", unary(operator~)},
      {"Add", binary(operator+)},
      {"Sub", binary(operator-)},
      {"Mul", binary(operator*)},
      {"Div", binary(divide)},
      {"Pow", binary(power)},
      {"Equal", binary(operator==)},
      {"Less", binary(operator<)},
      {"LessOrEqual", binary(operator<=)},
      {"Greater", binary(operator>)},
      {"GreaterOrEqual", binary(operator>=)},
      {"And", binary(logical_and)},
      {"Or", binary(logical_or)},
      {"Xor", binary(logical_xor)},
      {"BitwiseAnd", binary(operator&)},
      {"BitwiseOr", binary(operator|)},
      {"BitwiseXor", binary(operator^)},
      {"BitShift", {"direction", shift}},
      {"Sum", variadic(operator+)},
      {"Mean", variadic(operator+)},
      {"Max", variadic(maximum)},
      {"Min", variadic(minimum)},
      {"Mod",
       {"fmod", [](Call node) { return node.flag("fmod") ? fmod(node[0], node[1]) : remainder(node[0], node[1]); }}},
      {"Where", {"", choose}},
      {"Clip", {"min max", clip}},
      {"IsNaN", {"", [](Call node) { return isnan(node[0]); }}},
      {"IsInf", {"detect_negative detect_positive", is_infinite}},
      // The other attributes are for 8-bit floats.
      {"Cast", {"to saturate round_mode", [](Call node) { return node[0].to(node.dtype("to", std::nullopt)); }}},
      {"CastLike", {"saturate round_mode", cast_like}},
      {"BitCast", {"to", bit_cast}},
      {"PRelu", {"", parametric_relu}},
      {"LeakyRelu", {"alpha", [](Call node) { return leaky_relu(node[0], node.real("alpha", 0.01)); }}},
      {"Elu", {"alpha", [](Call node) { return elu(node[0], node.real("alpha", 1)); }}},
      {"Selu",
       {"alpha gamma",
        [](Call node) {
          return elu(node[0], node.real("alpha", 1.6732632423543772)) * node.real("gamma", 1.0507009873554805);
        }}},
      {"Softplus", {"", [](Call node) { return softplus(node[0]); }}},
      {"HardSigmoid",
       {"alpha beta",
        [](Call node) { return hardtanh(node[0] * node.real("alpha", 0.2) + node.real("beta", 0.5), 0, 1); }}},
      {"Gelu",
       {"approximate",
        [](Call node) { return gelu(node[0], static_cast<GeluForm>(node.choice("approximate", {"none", "tanh"}))); }}},
  };
}

}  // namespace spool::onnx::imported
