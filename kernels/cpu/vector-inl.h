// What Spool's kernels need of Highway's vectors: the functions that formulas are written in, made exact at the edges
// of their range, and rows that end within a vector. Highway includes this file once for each instruction set.

#if defined(SPOOL_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_VECTOR_INL_H
#undef SPOOL_VECTOR_INL_H
#else
#define SPOOL_VECTOR_INL_H
#endif

#include <numbers>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/common/fault.h"
#include "src/ir/convert.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether the processor converts whole vectors from and to f16. Highway's emulation of that loses infinities.
inline constexpr bool kConvertsHalves = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class T>
struct Simd {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  using Mask = decltype(hn::FirstN(Tag(), 0));
  static constexpr int kLanes = hn::MaxLanes(Tag());
  static constexpr int kRegisters = HWY_ARCH_X86 && kLanes * sizeof(T) < 64 ? 16 : 32;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  static HWY_INLINE Vector splat(T value) { return hn::Set(Tag(), value); }

  /// Loads `count` elements, at most a vector's worth. The other lanes get `padding`.
  static HWY_INLINE Vector load(const T* source, int count, T padding) {
    if (count == kLanes) return hn::LoadU(Tag(), source);
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<T, kLanes> lanes;
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? source[lane] : padding;
    return hn::LoadU(Tag(), lanes.data());
#else
    const Mask used = hn::FirstN(Tag(), count);
    return choose(used, hn::MaskedLoad(used, Tag(), source), splat(padding));
#endif
  }

  static HWY_INLINE void store(Vector vector, T* destination, int count) {
    if (count == kLanes) return hn::StoreU(vector, Tag(), destination);
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<T, kLanes> lanes;
    hn::StoreU(vector, Tag(), lanes.data());
    for (int lane = 0; lane < kLanes && lane < count; ++lane) destination[lane] = lanes[lane];
#else
    hn::BlendedStore(vector, hn::FirstN(Tag(), count), Tag(), destination);
#endif
  }

  /// Calls `body(position, count)` for each vector's worth of a row.
  template <class Body>
  static HWY_INLINE void for_each_vector(int64_t length, Body body) {
    int64_t position = 0;
    for (; position + kLanes <= length; position += kLanes) body(position, kLanes);
    if (position < length) body(position, static_cast<int>(length - position));
  }

  /// Reads `lines` of `length` elements, each at most a vector's worth, and writes `length` lines of `written`. Past
  /// the lines that were read, those hold zeros.
  static HWY_INLINE void transpose(const T* from, int64_t from_stride, int lines, int length, T* to, int64_t to_stride,
                                   int written) {
    Vector rows[kLanes];
#pragma GCC unroll 16
    for (int line = 0; line < kLanes; ++line)
      rows[line] = line < lines ? load(from + line * from_stride, length, 0) : splat(0);
#if HWY_TARGET != HWY_SCALAR
    // Each round rotates the bits of an element's position by one.
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) {
      Vector next[kLanes];
#pragma GCC unroll 8
      for (int pair = 0; pair < kLanes / 2; ++pair) {
        next[pair] = hn::ConcatEven(Tag(), rows[2 * pair + 1], rows[2 * pair]);
        next[pair + kLanes / 2] = hn::ConcatOdd(Tag(), rows[2 * pair + 1], rows[2 * pair]);
      }
#pragma GCC unroll 16
      for (int line = 0; line < kLanes; ++line) rows[line] = next[line];
    }
#endif
#pragma GCC unroll 16
    for (int line = 0; line < kLanes; ++line) {
      if (line < length) store(rows[line], to + line * to_stride, written);
    }
  }

  static HWY_INLINE T sum_of_lanes(Vector a) { return hn::GetLane(hn::SumOfLanes(Tag(), a)); }

  static HWY_INLINE Vector choose(Mask mask, Vector a, Vector b) { return hn::IfThenElse(mask, a, b); }
  static HWY_INLINE Mask either(Mask a, Mask b) { return hn::Or(a, b); }
  static HWY_INLINE Mask is_nan(Vector a) { return hn::Not(hn::Eq(a, a)); }
  static HWY_INLINE Vector negated(Vector a) { return hn::Neg(a); }
  static HWY_INLINE Vector magnitude(Vector a) { return hn::Abs(a); }
  static HWY_INLINE Vector sqrt(Vector a) { return hn::Sqrt(a); }

  static HWY_INLINE Vector round_down(Vector a) {
    if constexpr (kIsReal<T>) return hn::Floor(a);
    return a;
  }

  static HWY_INLINE Vector round_to_even(Vector a) {
    if constexpr (kIsReal<T>) return hn::Round(a);
    return a;
  }

  static HWY_INLINE Vector both_bits(Vector a, Vector b) { return hn::And(a, b); }

  /// Limits a value on both sides, and keeps NaN.
  static HWY_INLINE Vector clamped(Vector a, T low, T high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
    // These instructions give their second operand if either is NaN.
    return hn::Min(splat(high), hn::Max(splat(low), a));
#else
    return choose(a < splat(low), splat(low), choose(splat(high) < a, splat(high), a));
#endif
  }

  /// A float as `whole * ln 2 + rest`, with `exp(rest) - 1`.
  struct Exponential {
    explicit HWY_INLINE Exponential(Vector a) {
      // Adding this rounds to a whole number.
      const Vector magic = splat(0x1.8p23);
      whole = hn::MulAdd(a, splat(std::numbers::log2e), magic) - magic;
      const Vector rest = hn::MulAdd(whole, splat(2.12194440e-4), hn::MulAdd(whole, splat(-0.693359375), a));
      // A least-squares fit, with a relative error of 2e-8.
      const Vector tail = polynomial(rest, {0.00139411675, 0.00836681368, 0.0416663524, 0.166665408, 0.5});
      excess = hn::MulAdd(rest * rest, tail, rest);
    }

    /// `value` times 2 to the `whole`.
    HWY_INLINE Vector scale(Vector value) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
      return {_mm512_scalef_ps(value.raw, whole.raw)};
#else
      // In two halves, since the power alone may be out of range.
      const hn::RebindToSigned<Tag> integers;
      const auto exponent = hn::NearestInt(whole);
      const auto half = hn::ShiftRight<1>(exponent);
      const auto power_of_two = [&](auto bits) HWY_ATTR {
        return hn::BitCast(Tag(), hn::ShiftLeft<23>(bits + hn::Set(integers, 127)));
      };
      return value * power_of_two(half) * power_of_two(exponent - half);
#endif
    }

    Vector whole;
    Vector excess;
  };

  static HWY_INLINE Vector exp(Vector a) {
    if constexpr (sizeof(T) == 4) {
      const Exponential parts(clamped(a, -104, 89));
      return parts.scale(parts.excess + splat(1));
    } else {
      // Highway's result is right up to where it overflows; far beyond that, and for NaN, it is arbitrary.
      return choose(a < splat(710), hn::Exp(Tag(), a), a * splat(kInfinity));
    }
  }

  static HWY_INLINE Vector tanh(Vector a) {
    if constexpr (sizeof(T) == 4) {
      const Exponential parts(clamped(magnitude(a + a), 0, 20));
      const Vector power = parts.scale(splat(1));
      const Vector less_one = hn::MulAdd(parts.excess, power, power - splat(1));
      return hn::CopySignToAbs(less_one / (less_one + splat(2)), a);
    } else {
      return choose(is_nan(a), a, hn::Tanh(Tag(), clamped(a, -20, 20)));
    }
  }

  static HWY_INLINE Vector log(Vector a) {
    const Mask usual = hn::And(splat(std::numeric_limits<T>::min()) < a, a < splat(kInfinity));
    if (hn::AllTrue(Tag(), usual)) return hn::Log(Tag(), a);
    return choose(usual, hn::Log(Tag(), a), each_lane(a, a, [](T x, T) { return std::log(x); }));
  }

  static HWY_INLINE Vector expm1(Vector a) {
    const Mask is_small = magnitude(a) < splat(1);
    return choose(is_small, hn::Expm1(Tag(), choose(is_small, a, splat(0))), exp(a) - splat(1));
  }

  static HWY_INLINE Vector log1p(Vector a) {
    // The quotient makes up for what rounding the sum lost.
    const Vector sum = a + splat(1);
    return choose(either(sum == splat(1), a == splat(kInfinity)), a, log(sum) * (a / (sum - splat(1))));
  }

  static HWY_INLINE Vector erf(Vector a) {
    if constexpr (sizeof(T) == 8) return each_lane(a, a, [](T x, T) { return std::erf(x); });
    // A minimax fit of erf(x) / x in x * x, up to where a float rounds to 1. The relative error is 4e-7.
    const Vector fit =
        a * polynomial(a * a, {2.04602542e-06, 0.000284844151, 0.00377257208, 0.0527693674, 0.190594251, 1.12837915}) /
        polynomial(a * a, {3.8047786e-05, 0.00116386331, 0.0149832422, 0.11418293, 0.502242488, 1});
    return choose(either(splat(3.925) < magnitude(a), splat(1) < magnitude(fit)), hn::CopySign(splat(1), a), fit);
  }

  /// The coefficients start with that of the highest power.
  template <int kCount>
  static HWY_INLINE Vector polynomial(Vector x, const double (&coefficients)[kCount]) {
    Vector total = splat(coefficients[0]);
#pragma GCC unroll 8
    for (int index = 1; index < kCount; ++index) total = hn::MulAdd(total, x, splat(coefficients[index]));
    return total;
  }

  static HWY_INLINE Vector atan(Vector a) { return choose(is_nan(a), a, hn::Atan(Tag(), a)); }
  static HWY_INLINE Vector asin(Vector a) { return atan(a / sqrt((splat(1) - a) * (splat(1) + a))); }

  static HWY_INLINE Vector atan2(Vector a, Vector b) {
    const Vector ratio = a / b;
    if (!hn::AllTrue(Tag(), magnitude(ratio) < splat(kInfinity)))
      return each_lane(a, b, [](T y, T x) { return std::atan2(y, x); });
    return choose(b < splat(0), atan(ratio) + hn::CopySign(splat(std::numbers::pi), a), atan(ratio));
  }

  static HWY_INLINE Vector sin(Vector a) {
    const Mask usual = is_small_angle(a);
    if (hn::AllTrue(Tag(), usual)) return hn::Sin(Tag(), a);
    return choose(usual, hn::Sin(Tag(), a), each_lane(a, a, [](T x, T) { return std::sin(x); }));
  }

  static HWY_INLINE Vector cos(Vector a) {
    const Mask usual = is_small_angle(a);
    if (hn::AllTrue(Tag(), usual)) return hn::Cos(Tag(), a);
    return choose(usual, hn::Cos(Tag(), a), each_lane(a, a, [](T x, T) { return std::cos(x); }));
  }

  static HWY_INLINE Vector checked_probability(Vector a) {
    if (hn::AllFalse(Tag(), either(a < splat(0), splat(1) < a))) return a;
    return each_lane(a, a, [](T x, T) { return scalar_probability(x); });
  }

  static HWY_INLINE Vector as_bfloat16(Vector a) { return rounded<BFloat16>(a); }
  static HWY_INLINE Vector as_float16(Vector a) {
    if constexpr (kConvertsHalves && std::is_same_v<T, float>)
      return hn::PromoteTo(Tag(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), a));
    return rounded<Float16>(a);
  }

  template <class Stored>
  static HWY_INLINE Vector rounded(Vector a) {
    std::array<T, kLanes> lanes;
    hn::StoreU(a, Tag(), lanes.data());
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = convert<T>(convert<Stored>(lanes[lane]));
    return hn::LoadU(Tag(), lanes.data());
  }

  static HWY_INLINE Vector power(Vector a, Vector b) {
    if constexpr (!kIsReal<T>) return each_lane(a, b, integer_power<T>);
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(T) == 4) {
      // The logarithm's rounding error grows with the result's exponent, so floats go through doubles.
      if (hn::AllTrue(Tag(), hn::And(splat(0) < a, a + magnitude(b) < splat(kInfinity)))) {
        const hn::Half<Tag> half;
        const typename Simd<double>::Tag wide;
        const auto part = [&](auto base, auto exponent) HWY_ATTR {
          return hn::DemoteTo(
              half, Simd<double>::exp(hn::PromoteTo(wide, exponent) * hn::Log(wide, hn::PromoteTo(wide, base))));
        };
        return hn::Combine(Tag(), part(hn::UpperHalf(half, a), hn::UpperHalf(half, b)),
                           part(hn::LowerHalf(half, a), hn::LowerHalf(half, b)));
      }
    }
#endif
    return each_lane(a, b, [](T x, T y) -> T { return std::pow(x, y); });
  }

  /// These divide floats as doubles, since flushing a subnormal step on the way would change the result by far more.
  using Wide = std::conditional_t<kIsReal<T>, double, T>;

  static Vector fmod(Vector a, Vector b) {
    return each_lane(a, b, [](T x, T y) { return convert<T>(std::fmod(static_cast<Wide>(x), static_cast<Wide>(y))); });
  }
  static Vector floored_quotient(Vector a, Vector b) {
    return each_lane(a, b, [](T x, T y) { return convert<T>(scalar_quotient<Wide>(x, y)); });
  }
  static Vector floored_remainder(Vector a, Vector b) {
    return each_lane(a, b, [](T x, T y) { return convert<T>(scalar_remainder<Wide>(x, y)); });
  }

  static HWY_INLINE Mask is_small_angle(Vector a) { return magnitude(a) < splat(39000); }

  static HWY_NOINLINE Vector each_lane(Vector a, Vector b, T (*function)(T, T)) {
    std::array<T, kLanes> first;
    std::array<T, kLanes> second;
    hn::StoreU(a, Tag(), first.data());
    hn::StoreU(b, Tag(), second.data());
    for (int lane = 0; lane < kLanes; ++lane) first[lane] = function(first[lane], second[lane]);
    return hn::LoadU(Tag(), first.data());
  }
};

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
