#include <array>
#include <limits>

#include "src/ops/elementwise/pointwise.h"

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

constexpr ElementwiseOp kWeighted({
    .name = "weighted",
    .formula = Formula::weighted,
    .result = floating,
    .saves = kSavesOtherFactor,
    .gradients = {[](const Tensor& grad, const Saved& saved) { return weighted(grad, saved.input(1)); },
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
    .saves = kSavesInputs,
    // The limits at a base of 0 are taken, where the plain formulas would give NaN.
    .gradients = {[](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) { return where(b == 0, 0, g * (b * pow(a, b - 1))); };
                    return fuse(rule, grad, saved.input(0), saved.input(1));
                  },
                  [](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) {
                      return where(minimum(a == 0, 0 <= b), 0, g * (pow(a, b) * log(a)));
                    };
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
    .gradients = {unchanged,
                  [](const Tensor& grad, const Saved& saved) {
                    const auto rule = [](auto g, auto a, auto b) { return weighted(-g, floor_divide(a, b)); };
                    return fuse(rule, grad, saved.input(0), saved.input(1));
                  }},
});

constexpr FunctionOp kFmod{"fmod", [](auto a, auto b) { return fmod(a, b); },
                           [](auto g, auto /*a*/, auto /*b*/) { return g; },
                           [](auto g, auto a, auto b) {
                             return weighted(-g, where((a < 0) == (b < 0), floor_divide(a, b), -floor_divide(-a, b)));
                           }};

// The magnitude of the most negative integer overflows, so the signs are mended afterwards.
constexpr FunctionOp kIntegerFmod{"integer_fmod", promoted, [](auto a, auto b) {
                                    const auto rest = remainder(a, b);
                                    return where(rest == 0, rest, where((a < 0) == (b < 0), rest, rest - b));
                                  }};

/// `g * a / (a² + b²)`, without squaring what is large or small. It is 0 at the origin and at infinity.
constexpr auto kTurning = [](auto g, auto a, auto b) {
  const auto size = maximum(abs(a), abs(b));
  const auto is_flat = maximum(size == 0, size == std::numeric_limits<double>::infinity());
  const auto unit = where(is_flat, 1, size);
  return where(is_flat, 0, g * (a / unit / (square(a / unit) + square(where(is_flat, 1, b) / unit)) / unit));
};
constexpr FunctionOp kAtan2{"atan2", [](auto y, auto x) { return atan2(y, x); },
                            [](auto g, auto y, auto x) { return kTurning(g, x, y); },
                            [](auto g, auto y, auto x) { return kTurning(-g, y, x); }};

// Equal infinities have no difference.
constexpr auto kGap = [](auto a, auto b) { return where(a == b, 0, a - b); };
constexpr FunctionOp kLogAddExp{
    "logaddexp", [](auto a, auto b) { return maximum(a, b) + log1p(exp(-abs(kGap(a, b)))); },
    [](auto a, auto b) { return sigmoid(kGap(a, b)); }, [](auto a, auto b) { return sigmoid(kGap(b, a)); }};

constexpr FunctionOp kXLogY{
    "xlogy", [](auto x, auto y) { return where(x == 0, where(y == y, 0, y), x * log(y)); },
    [](auto x, auto y) { return log(where(x == 0, where(0 < y, y, 1), y)); },
    [](auto g, auto x, auto y) { return weighted(g, x / where(x == 0, where(y == 0, 1, y), y)); }};

constexpr FunctionOp kLerp{
    "lerp", [](auto a, auto b, auto t) { return where(t < 0.5, a + t * (b - a), b - (b - a) * (1 - t)); },
    [](auto g, auto /*a*/, auto /*b*/, auto t) { return weighted(g, 1 - t); },
    [](auto g, auto /*a*/, auto /*b*/, auto t) { return weighted(g, t); },
    [](auto a, auto b, auto /*t*/) { return b - a; }};

constexpr FunctionOp kClamp{
    "clamp",
    promoted,
    [](auto x, auto low, auto high) { return minimum(maximum(x, low), high); },
    [](auto g, auto x, auto low, auto high) { return where(low <= x, where(x <= high, g, 0), 0); },
    [](auto g, auto x, auto low, auto high) { return where(x < low, where(low <= high, g, 0), 0); },
    [](auto g, auto x, auto low, auto high) { return where(high < maximum(x, low), g, 0); }};
constexpr FunctionOp kClampMin{"clamp_min", promoted, [](auto x, auto low) { return maximum(x, low); },
                               [](auto g, auto x, auto low) { return where(low <= x, g, 0); },
                               [](auto g, auto x, auto low) { return where(x < low, g, 0); }};
constexpr FunctionOp kClampMax{"clamp_max", promoted, [](auto x, auto high) { return minimum(x, high); },
                               [](auto g, auto x, auto high) { return where(x <= high, g, 0); },
                               [](auto g, auto x, auto high) { return where(high < x, g, 0); }};

Tensor binary(const Op& op, const Operand& a, const Operand& b) { return apply(op, {a.tensor(), b.tensor()}); }

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return binary(kAdd, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return binary(kSubtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return binary(kMultiply, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return binary(kDivide, a, b); }
Tensor weighted(const Operand& value, const Operand& weight) { return binary(kWeighted, value, weight); }
Tensor maximum(const Operand& a, const Operand& b) { return binary(kMaximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return binary(kMinimum, a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return binary(kFloorDivide, a, b); }
Tensor remainder(const Operand& a, const Operand& b) { return binary(kRemainder, a, b); }
Tensor atan2(const Operand& y, const Operand& x) { return kAtan2(y, x); }
Tensor logaddexp(const Operand& a, const Operand& b) { return kLogAddExp(a, b); }
Tensor xlogy(const Operand& x, const Operand& y) { return kXLogY(x, y); }
Tensor clamp(const Tensor& x, const Operand& min, const Operand& max) { return kClamp(x, min, max); }
Tensor clamp_min(const Tensor& x, const Operand& min) { return kClampMin(x, min); }
Tensor clamp_max(const Tensor& x, const Operand& max) { return kClampMax(x, max); }

Tensor lerp(const Operand& start, const Operand& end, const Operand& weight) { return kLerp(start, end, weight); }

Tensor fmod(const Operand& a, const Operand& b) {
  return is_floating(promoted_dtype(std::array{a.tensor(), b.tensor()})) ? kFmod(a, b) : kIntegerFmod(a, b);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const Tensor& x = base.tensor();
  const std::optional<Number>& number = exponent.tensor().impl().literal;
  // No integer holds such a power, so it is a real, as in Python.
  if (number && number->as<double>() < 0) return binary(kPow, base, number->as<double>());
  // The general formula is far slower than these, which are most of its use.
  if (number && is_floating(x.dtype())) {
    if (number->as<double>() == 2) return square(x);
    if (number->as<double>() == 3) return square(x) * x;
    if (number->as<double>() == 0.5) return sqrt(x);
  }
  return binary(kPow, base, exponent);
}

}  // namespace spool
