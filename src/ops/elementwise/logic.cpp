#include <cmath>
#include <limits>

#include "src/ir/convert.h"
#include "src/ops/elementwise/pointwise.h"

// Comparisons, logic, bits, and choosing by a condition.

namespace spool {
namespace {

using enum ElementwiseOp::Result;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr ElementwiseOp kEqual({.name = "equal", .formula = Formula::equal, .result = boolean});
constexpr ElementwiseOp kNotEqual({.name = "not_equal", .formula = Formula::not_equal, .result = boolean});
constexpr ElementwiseOp kLess({.name = "less", .formula = Formula::less, .result = boolean});
constexpr ElementwiseOp kLessEqual({.name = "less_equal", .formula = Formula::less_equal, .result = boolean});

constexpr FunctionOp kAnd{"logical_and", boolean, [](auto a, auto b) { return minimum(a != 0, b != 0); }};
constexpr FunctionOp kOr{"logical_or", boolean, [](auto a, auto b) { return maximum(a != 0, b != 0); }};
constexpr FunctionOp kXor{"logical_xor", boolean, [](auto a, auto b) { return (a != 0) != (b != 0); }};

constexpr FunctionOp kBitwiseAnd{"bitwise_and", integral, [](auto a, auto b) { return a & b; }};
constexpr FunctionOp kBitwiseOr{"bitwise_or", integral, [](auto a, auto b) { return a - (a & b) + b; }};
constexpr FunctionOp kBitwiseXor{"bitwise_xor", integral, [](auto a, auto b) { return (a - (a & b)) + (b - (a & b)); }};

constexpr ElementwiseOp kWhere({
    .name = "where",
    .formula = Formula::where,
    .saves = {.inputs = 0b1},
    .gradients = {nullptr, [](const Tensor& grad, const Saved& saved) { return where(saved.input(0), grad, 0); },
                  [](const Tensor& grad, const Saved& saved) { return where(saved.input(0), 0, grad); }},
});

/// Kernels compute in f32, where 0.1 equals no 16-bit value, so a real number is first rounded as an element of `other`
/// would be. One that is out of that dtype's range stays as it is.
Tensor rounded_like(const Tensor& x, const Tensor& other) {
  const DType dtype = other.dtype();
  if (!is_literal(x) || !is_floating(x.dtype()) || (dtype != DType::f16 && dtype != DType::bf16)) return x;
  const auto number = x.impl().literal->as<double>();
  const double rounded =
      dtype == DType::f16 ? convert<double>(convert<Float16>(number)) : convert<double>(convert<BFloat16>(number));
  return rounded == 0 || std::isinf(rounded) ? x : Operand(rounded).tensor();
}

Tensor compare(const Op& op, const Operand& a, const Operand& b) {
  return apply(op, {rounded_like(a.tensor(), b.tensor()), rounded_like(b.tensor(), a.tensor())});
}

Tensor as_reals(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::f32); }

/// A real value for integers is made an integer, since promotion would take all the others through reals.
Operand in_kind_of(const Tensor& x, const Operand& value) {
  const Tensor& given = value.tensor();
  if (is_floating(x.dtype()) || x.dtype() == DType::boolean || !is_floating(given.dtype())) return value;
  if (!is_literal(given)) return given.to(x.dtype());
  const auto number = given.impl().literal->as<double>();
  if (!(std::abs(number) < 0x1p63)) fail("masked_fill", "{} cannot hold the value {}", x.dtype(), number);
  return static_cast<int64_t>(number);
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) { return compare(kEqual, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare(kNotEqual, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return compare(kLess, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare(kLessEqual, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return compare(kLess, b, a); }
Tensor operator>=(const Operand& a, const Operand& b) { return compare(kLessEqual, b, a); }

Tensor isnan(const Tensor& x) { return x != x; }
Tensor isinf(const Tensor& x) { return abs(detach(as_reals(x))) == kInfinity; }
Tensor isfinite(const Tensor& x) { return abs(detach(as_reals(x))) < kInfinity; }

Tensor logical_not(const Tensor& x) { return x == false; }
Tensor logical_and(const Operand& a, const Operand& b) { return kAnd(a, b); }
Tensor logical_or(const Operand& a, const Operand& b) { return kOr(a, b); }
Tensor logical_xor(const Operand& a, const Operand& b) { return kXor(a, b); }

Tensor operator~(const Tensor& x) { return x.dtype() == DType::boolean ? logical_not(x) : x ^ -1; }
Tensor operator&(const Operand& a, const Operand& b) { return kBitwiseAnd(a, b); }
Tensor operator|(const Operand& a, const Operand& b) { return kBitwiseOr(a, b); }
Tensor operator^(const Operand& a, const Operand& b) { return kBitwiseXor(a, b); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  if (condition.dtype() != DType::boolean) fail("where", "the condition must be boolean, not {}", condition.dtype());
  return apply(kWhere, {condition, a.tensor(), b.tensor()});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  if (mask.dtype() != DType::boolean || !broadcasts_to(mask.shape(), x.shape())) {
    fail("masked_fill", "the mask must be boolean and broadcast to {}, but is {} {}", x.shape(), mask.dtype(),
         mask.shape());
  }
  return where(mask, in_kind_of(x, value), x).to(x.dtype());
}

Tensor nan_to_num(const Tensor& x, double nan) {
  if (!is_floating(x.dtype())) return x;
  constexpr std::array<double, 4> kLargest{65504, 0x1.FEp127, std::numeric_limits<float>::max(),
                                           std::numeric_limits<double>::max()};
  const double largest = kLargest.at(static_cast<int>(x.dtype()) - static_cast<int>(DType::f16));
  return clamp(where(isnan(x), nan, x), -largest, largest);
}

}  // namespace spool
