#pragma once

#include <cstdint>

// The scalar formulas that pointwise programs are made of, written once for every device: the CPU evaluates them on
// SIMD vectors, and CUDA pastes their text into a kernel.
//
// X(name, arity, domain, expression). The operands are `a`, `b` and `c`, and `zero` and `one` are in scope. A formula
// of domain `real` is never asked of integers, nor one of domain `integer` of reals.
#define SPOOL_FORMULAS(X)                                         \
  X(negate, 1, any, negated(a))                                   \
  X(abs, 1, any, magnitude(a))                                    \
  X(floor, 1, any, round_down(a))                                 \
  X(round, 1, any, round_to_even(a))                              \
  X(relu, 1, any, choose(a < zero, zero, a))                      \
  X(exp, 1, real, exp(a))                                         \
  X(log, 1, real, log(a))                                         \
  X(expm1, 1, real, expm1(a))                                     \
  X(log1p, 1, real, log1p(a))                                     \
  X(erf, 1, real, erf(a))                                         \
  X(asin, 1, real, asin(a))                                       \
  X(atan, 1, real, atan(a))                                       \
  X(sqrt, 1, real, sqrt(a))                                       \
  X(sin, 1, real, sin(a))                                         \
  X(cos, 1, real, cos(a))                                         \
  X(tanh, 1, real, tanh(a))                                       \
  X(sigmoid, 1, real, one / (one + exp(negated(a))))              \
  X(probability, 1, real, checked_probability(a))                 \
  X(round_to_bf16, 1, real, as_bfloat16(a))                       \
  X(round_to_f16, 1, real, as_float16(a))                         \
  X(add, 2, any, a + b)                                           \
  X(subtract, 2, any, a - b)                                      \
  X(multiply, 2, any, (a) * (b))                                  \
  X(weighted, 2, real, choose(b == zero, zero, (a) * (b)))        \
  X(divide, 2, real, a / b)                                       \
  X(floor_divide, 2, any, floored_quotient(a, b))                 \
  X(remainder, 2, any, floored_remainder(a, b))                   \
  X(fmod, 2, real, fmod(a, b))                                    \
  X(pow, 2, any, power(a, b))                                     \
  X(atan2, 2, real, atan2(a, b))                                  \
  X(bitwise_and, 2, integer, both_bits(a, b))                     \
  X(maximum, 2, any, choose(either(is_nan(a), b < a), a, b))      \
  X(minimum, 2, any, choose(either(is_nan(a), a < b), a, b))      \
  X(equal, 2, any, choose(a == b, one, zero))                     \
  X(not_equal, 2, any, choose(a == b, zero, one))                 \
  X(less, 2, any, choose(a < b, one, zero))                       \
  X(less_equal, 2, any, choose(either(a < b, a == b), one, zero)) \
  X(where, 3, any, choose(a == zero, c, b))

namespace spool {

enum class Formula : std::uint8_t {
#define SPOOL_NAME(name, arity, domain, expression) name,
  SPOOL_FORMULAS(SPOOL_NAME)
#undef SPOOL_NAME
};

inline constexpr int kFormulaArity[] = {
#define SPOOL_ARITY(name, arity, domain, expression) arity,
    SPOOL_FORMULAS(SPOOL_ARITY)
#undef SPOOL_ARITY
};

inline constexpr int kFormulaCount = sizeof(kFormulaArity) / sizeof(int);

constexpr int arity(Formula formula) { return kFormulaArity[static_cast<int>(formula)]; }

}  // namespace spool
