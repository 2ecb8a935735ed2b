#include "src/ops/pointwise.h"

namespace spool {
namespace {

using enum ElementwiseOp::Result;

Tensor unchanged(const Tensor& grad, const Saved& /*saved*/) { return grad; }

/// The gradient for a maximum's operand `a`, or for a minimum's `b`. A tie shares it.
Tensor if_greater(const Tensor& grad, const Tensor& a, const Tensor& b) {
  return fuse([](auto g, auto x, auto y) { return where(x < y, 0, where(x == y, g * 0.5, g)); }, grad, a, b);
}

Tensor if_first_is_greater(const Tensor& grad, const Saved& saved) {
  return if_greater(grad, saved.input(0), saved.input(1));
}

Tensor if_second_is_greater(const Tensor& grad, const Saved& saved) {
  return if_greater(grad, saved.input(1), saved.input(0));
}

constexpr ElementwiseOp kAdd({.name = "add", .formula = Formula::add, .gradients = {unchanged, unchanged}});

constexpr ElementwiseOp kSubtract({
    .name = "subtract",
    .formula = Formula::subtract,
    .gradients = {unchanged, [](const Tensor& grad, const Saved&) { return -grad; }},
});

constexpr ElementwiseOp kMultiply({
    .name = "multiply",
    .formula = Formula::multiply,
    .saves = kSavesOtherFactor,
    .gradients = {[](const Tensor& grad, const Saved& saved) { return grad * saved.input(1); },
                  [](const Tensor& grad, const Saved& saved) { return grad * saved.input(0); }},
});

constexpr ElementwiseOp kDivide({
    .name = "divide",
    .formula = Formula::divide,
    .result = floating,
    .saves = {.inputs = 0b10, .other_factor = true},
    .gradients = {[](const Tensor& grad, const Saved& saved) { return grad / saved.input(1); },
                  [](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) { return -g * (a / b / b); };
                    return fuse(rule, grad, saved.input(0), saved.input(1));
                  }},
});

constexpr ElementwiseOp kPow({
    .name = "pow",
    .formula = Formula::pow,
    .result = floating,
    .saves = kSavesInputs,
    // The limits at a base of 0 are taken, where the plain formulas would give NaN.
    .gradients = {[](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) { return where(b == 0, 0, g * b * pow(a, b - 1)); };
                    return fuse(rule, grad, saved.input(0), saved.input(1));
                  },
                  [](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) { return where(a == 0, 0, g * pow(a, b) * log(a)); };
                    return fuse(rule, grad, saved.input(0), saved.input(1));
                  }},
});

constexpr ElementwiseOp kMaximum({
    .name = "maximum",
    .formula = Formula::maximum,
    .saves = kSavesInputs,
    .gradients = {if_first_is_greater, if_second_is_greater},
});

constexpr ElementwiseOp kMinimum({
    .name = "minimum",
    .formula = Formula::minimum,
    .saves = kSavesInputs,
    .gradients = {if_second_is_greater, if_first_is_greater},
});

constexpr ElementwiseOp kFloorDivide({.name = "floor_divide", .formula = Formula::floor_divide});

constexpr ElementwiseOp kRemainder({
    .name = "remainder",
    .formula = Formula::remainder,
    .saves = kSavesInputs,
    .gradients = {unchanged, [](const Tensor& grad,
                                const Saved& saved) { return -grad * floor_divide(saved.input(0), saved.input(1)); }},
});

constexpr ElementwiseOp kEqual({.name = "equal", .formula = Formula::equal, .result = boolean});
constexpr ElementwiseOp kNotEqual({.name = "not_equal", .formula = Formula::not_equal, .result = boolean});
constexpr ElementwiseOp kLess({.name = "less", .formula = Formula::less, .result = boolean});
constexpr ElementwiseOp kLessEqual({.name = "less_equal", .formula = Formula::less_equal, .result = boolean});

constexpr ElementwiseOp kWhere({
    .name = "where",
    .formula = Formula::where,
    .saves = {.inputs = 0b1},
    .gradients = {nullptr, [](const Tensor& grad, const Saved& saved) { return where(saved.input(0), grad, 0); },
                  [](const Tensor& grad, const Saved& saved) { return where(saved.input(0), 0, grad); }},
});

Tensor binary(const Op& op, const Operand& a, const Operand& b) { return apply(op, {a.tensor(), b.tensor()}); }

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return binary(kAdd, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return binary(kSubtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return binary(kMultiply, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return binary(kDivide, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return binary(kMaximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return binary(kMinimum, a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return binary(kFloorDivide, a, b); }
Tensor remainder(const Operand& a, const Operand& b) { return binary(kRemainder, a, b); }
Tensor operator==(const Operand& a, const Operand& b) { return binary(kEqual, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return binary(kNotEqual, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return binary(kLess, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return binary(kLessEqual, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return binary(kLess, b, a); }
Tensor operator>=(const Operand& a, const Operand& b) { return binary(kLessEqual, b, a); }

Tensor pow(const Operand& base, const Operand& exponent) {
  // The general formula is far slower than a product, and squares are most of its use.
  const std::optional<Number>& number = exponent.tensor().impl().literal;
  if (number && number->as<double>() == 2 && is_floating(base.tensor().dtype())) return square(base.tensor());
  return binary(kPow, base, exponent);
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  if (condition.dtype() != DType::boolean) fail("where", "the condition must be boolean, not {}", condition.dtype());
  return apply(kWhere, {condition, a.tensor(), b.tensor()});
}

}  // namespace spool
