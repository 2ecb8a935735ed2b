#include "tests/ops/table/op_table.h"

namespace spool::testing {
namespace {

Tensor with_fixed_seed(const std::function<Tensor()>& body) {
  const LocalRandom random({.seed = 7});
  return body();
}

}  // namespace

std::vector<OpRow> elementwise_rows() {
  const Inputs one{real({kBatch, 19})};
  const Inputs above_zero{positive({kBatch, 19})};
  const Inputs two{real({kBatch, 1, 19}), real({2, 19})};
  // Broadcasting adds gradients up, so that one NaN among special values would hide the others.
  const Inputs alike{real({kBatch, 9}), real({kBatch, 9})};
  const Inputs by_positive{real({kBatch, 9}), positive({kBatch, 9})};
  const Inputs bits{indices(100, {kBatch, 19}), indices(100, {19})};
  const Difference has_no_slope{Difference::Kind::gradient_of_nan, "where the result is NaN, there is no derivative"};
  return {
      op("negate", one, kIntegers, [](In x) { return -x[0]; }),
      op("abs", one, kIntegers, [](In x) { return abs(x[0]); }),
      op("square", one, kIntegers, [](In x) { return square(x[0]); }),
      op("floor", one, kIntegers, [](In x) { return floor(x[0]); }),
      op("relu", one, kIntegers, [](In x) { return relu(x[0]); }),
      op("exp", one, [](In x) { return exp(x[0]); }),
      op("log", above_zero, [](In x) { return log(x[0]); }),
      op("sqrt", above_zero, [](In x) { return sqrt(x[0]); }),
      op("sin", one, [](In x) { return sin(x[0]); }),
      op("cos", one, [](In x) { return cos(x[0]); }),
      op("tanh", one, [](In x) { return tanh(x[0]); }),
      op("sigmoid", one, [](In x) { return sigmoid(x[0]); }),
      op("lgamma", one, [](In x) { return lgamma(x[0]); }),
      op("digamma", above_zero, [](In x) { return digamma(x[0] / 2); }).but(kFlushes),
      several("isclose", alike, kNoGradient,
              [](In x) {
                return Tensors{isclose(x[0], x[1], {.rtol = 0.5, .atol = 0.25}),
                               isclose(x[0], x[1], {.equal_nan = true})};
              }),
      op("add", two, kIntegers, [](In x) { return x[0] + x[1]; }),
      op("subtract", two, kIntegers, [](In x) { return x[0] - x[1]; }),
      op("multiply", two, kIntegers, [](In x) { return x[0] * x[1]; }),
      op("divide", by_positive, [](In x) { return x[0] / x[1]; }),
      op("with_numbers", above_zero, [](In x) { return (2 - x[0] * 3 + 1 / x[0]) / 4; }),
      op("pow", {positive({kBatch, 9}), real({kBatch, 9})}, [](In x) { return pow(x[0], x[1]); }),
      op("pow_with_numbers", above_zero, [](In x) { return pow(x[0], 2) + pow(x[0], 1.5) + pow(2, x[0]); }),
      several("pow_of_integers", {indices(9, {kBatch, 9}), indices(40, {9})}, kNoGradient,
              [](In x) { return Tensors{pow(x[0] - 4, x[1] - 3), pow(x[0], 39), pow(3, x[1])}; }),
      op("maximum", alike, kIntegers, [](In x) { return maximum(x[0], x[1]); }),
      op("minimum", two, kIntegers, [](In x) { return minimum(x[0], x[1]) + minimum(x[0], 1); }),
      op("floor_divide", by_positive, kIntegers, [](In x) { return floor_divide(x[0], x[1]); }),
      op("remainder", by_positive, kIntegers, [](In x) { return remainder(x[0], x[1]); }).but(kStopsGradients),
      several(
          "compare", two, kNoGradient | kIntegers,
          [](In x) { return Tensors{x[0] == x[1], x[0] != x[1], (x[0] < x[1]), x[0] <= 0, (0 > x[1]), x[0] >= x[1]}; }),
      op("where", two, kIntegers, [](In x) { return where(x[0] > 0, x[0] * 2, x[1]); }),
      op("in_place", two,
         [](In x) {
           Tensor y = x[0] + x[1];
           y *= x[0];
           y += x[1];
           y -= 1;
           y /= 2;
           return y;
         }),
      op("copy_in_place", two, kIntegers, [](In x) { return (x[0] * x[1]).copy_(x[1]) + zeros_like(x[0]).fill_(2); }),
      op("cast", one, kIntegers,
         [](In x) { return x[0].to(x[0].dtype() == DType::i64 ? DType::i64 : DType::f64).clone().to(x[0].dtype()); }),
      op("dropout", one, kNoExport | kRandom,
         [](In x) { return with_fixed_seed([&] { return dropout(x[0], {.p = 0.25}); }); }),
      op("atan", one, [](In x) { return atan(x[0]); }),
      op("sinh", one, [](In x) { return sinh(x[0]); }),
      op("cosh", one, [](In x) { return cosh(x[0]); }),
      op("asinh", one, [](In x) { return asinh(x[0]); }),
      op("expm1", one, [](In x) { return expm1(x[0]); }),
      op("erf", one, [](In x) { return erf(x[0]); }),
      op("tan", one, [](In x) { return tan(x[0] / 2); }),
      op("asin", one, [](In x) { return asin(x[0] / 2); }),
      op("acos", one, [](In x) { return acos(x[0] / 2); }),
      op("atanh", one, [](In x) { return atanh(x[0] / 2); }),
      op("log1p", above_zero, [](In x) { return log1p(x[0]); }),
      op("log2", above_zero, [](In x) { return log2(x[0]); }),
      op("log10", above_zero, [](In x) { return log10(x[0]); }),
      op("rsqrt", above_zero, [](In x) { return rsqrt(x[0]); }),
      op("reciprocal", above_zero, [](In x) { return reciprocal(x[0]); }),
      op("acosh", above_zero, [](In x) { return acosh(x[0] + 1); }),
      op("ceil", one, kIntegers, [](In x) { return ceil(x[0]); }),
      op("trunc", one, kIntegers, [](In x) { return trunc(x[0]); }),
      op("round", one, kIntegers, [](In x) { return round(x[0]); }),
      op("sign", one, kIntegers, [](In x) { return sign(x[0]); }),
      op("atan2", alike, [](In x) { return atan2(x[0], x[1]); }).but(kTakesLimits),
      op("logaddexp", alike, [](In x) { return logaddexp(x[0], x[1]); }).but(kTakesLimits),
      op("xlogy", by_positive, [](In x) { return xlogy(x[0], x[1]); }).but(kStopsGradients),
      op("lerp", two, [](In x) { return lerp(x[0], x[1], sigmoid(x[1])); }),
      op("fmod", by_positive, kIntegers, [](In x) { return fmod(x[0], x[1]); }).but(kStopsGradients).but(has_no_slope),
      op("clamp", {real({kBatch, 9}), real({kBatch, 9}), positive({kBatch, 9})}, kIntegers,
         [](In x) { return clamp(x[0], x[1], x[2]); })
          .but(has_no_slope),
      op("clamp_one_side", one, kIntegers, [](In x) { return clamp_min(x[0], -1) * clamp_max(x[0], 1); })
          .but(has_no_slope),
      op("masked_fill", two, kIntegers, [](In x) { return masked_fill(x[0] + x[1], x[1] > 0, 3); }),
      op("nan_to_num", one, [](In x) { return nan_to_num(where(x[0] > 0, x[0], NAN), 2); }),
      several("logic", two, kNoGradient | kIntegers,
              [](In x) {
                return Tensors{logical_and(x[0] > 0, x[1] > 0), logical_or(x[0] > 0, x[1] > 1),
                               logical_xor(x[0] > 0, x[1]), logical_not(x[0] > 0), ~(x[0] > 0) | (x[1] > 0)};
              }),
      several("finiteness", one, kNoGradient,
              [](In x) { return Tensors{isnan(log(x[0])), isinf(1 / relu(x[0])), isfinite(log(x[0]))}; }),
      several("bitwise", bits, kNoGradient | kLaterOpset,
              [](In x) { return Tensors{x[0] & x[1], x[0] | x[1], x[0] ^ x[1], ~x[0]}; }),
      op("write_through_views", {real({kBatch, 4, 6}), real({kBatch, 6})},
         [](In x) {
           const Tensor y = x[0] * 2;
           const Tensor earlier_view = y.transpose(1, 2);
           y.select(1, 1).copy_(x[1]);
           y.slice(1, 1, kEnd, 2).slice(2, 2) *= y.slice(1, 0, 2).slice(2, 0, 4);
           return earlier_view * y.select(1, 3).unsqueeze(2);
         })
          .but(kFlushes),
      op("relu6", one, [](In x) { return relu6(x[0] * 5); }).but(kFlushes),
      op("hardsigmoid", one, [](In x) { return hardsigmoid(x[0] * 5); }),
      op("hardswish", one, [](In x) { return hardswish(x[0] * 5); }).but(has_no_slope),
      op("selu", one, [](In x) { return selu(x[0]); }).but(has_no_slope),
      op("silu", one, [](In x) { return silu(x[0]); }),
      op("mish", one, [](In x) { return mish(x[0]); }),
      op("softsign", one, [](In x) { return softsign(x[0]); }).but(kTakesLimits),
      op("logsigmoid", one, [](In x) { return logsigmoid(x[0]); }),
      op("hardtanh", one, [](In x) { return hardtanh(x[0]); }).but(has_no_slope),
      op("gelu", one, [](In x) { return gelu(x[0]); }),
      op("leaky_relu", one, [](In x) { return leaky_relu(x[0], 0.2); }),
      op("elu", one, [](In x) { return elu(x[0], 0.7); }).but(has_no_slope),
      op("celu", one, [](In x) { return celu(x[0], 0.7); }).but(has_no_slope),
      op("softplus", one, [](In x) { return softplus(x[0]) + softplus(x[0], 3); }),
      op("gelu_tanh", one, [](In x) { return gelu(x[0], GeluForm::tanh); }).but(kTakesLimits),
      op("activations_of_later_opsets", one, kLaterOpset,
         [](In x) { return gelu(x[0]) + gelu(x[0], GeluForm::tanh) * mish(x[0]); }),
      op("prelu", {real({kBatch, 4, 5}), real({4})}, [](In x) { return prelu(x[0], x[1]); }),
      op("glu", {real({kBatch, 6})}, [](In x) { return glu(x[0]); }),
      op("channel_dropout", {real({kBatch, 4, 5})}, kNoExport | kRandom,
         [](In x) { return with_fixed_seed([&] { return channel_dropout(x[0]); }); }),
  };
}

}  // namespace spool::testing
