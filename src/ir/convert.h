#pragma once

// How the dtypes that C++ lacks are stored, and conversion between any two. This header is also compiled by NVRTC, so
// it includes nothing.

namespace spool {

struct Boolean {
  unsigned char bits;
};

struct Float16 {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

template <class A, class B>
inline constexpr bool kIsSame = false;
template <class A>
inline constexpr bool kIsSame<A, A> = true;

template <class To, class From>
To bits_as(From from) {
  To to;
#ifdef __CUDACC_RTC__
  memcpy(&to, &from, sizeof(to));
#else
  __builtin_memcpy(&to, &from, sizeof(to));
#endif
  return to;
}

#ifdef __CUDACC_RTC__
inline float widen(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

inline Float16 to_float16(float value) {
  Float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
  return narrow;
}

inline float to_float(double value) { return static_cast<float>(value); }

#if __CUDA_ARCH__ >= 800
#define SPOOL_CONVERTS_PAIRS

/// Two values as 16-bit reals, in the halves of a word.
template <class Narrow>
unsigned convert_pair(float low, float high) {
  unsigned pair;
  if constexpr (kIsSame<Narrow, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
#endif
#else
#ifdef __aarch64__
using CpuHalf = __fp16;  // There, g++ has _Float16 only from version 13.
#else
using CpuHalf = _Float16;
#endif

// Forced inline, so that they take on the caller's instruction set.
[[gnu::always_inline]] inline float widen(Float16 value) { return static_cast<float>(bits_as<CpuHalf>(value)); }
[[gnu::always_inline]] inline Float16 to_float16(float value) { return bits_as<Float16>(static_cast<CpuHalf>(value)); }

/// Keeps a subnormal result, which the processor's own conversion flushes to zero inside a kernel.
[[gnu::always_inline]] inline float to_float(double value) {
  const auto bits = bits_as<unsigned>(static_cast<float>(value));
  // The last bit of this sum is worth the smallest float, so its low bits are those of the subnormal one.
  const auto subnormal = static_cast<unsigned>(bits_as<unsigned long long>(__builtin_fabs(value) + 0x1p-97));
  // Without a branch, so that loops vectorize.
  const unsigned if_zero = -static_cast<unsigned>(bits << 1 == 0);
  return bits_as<float>(bits | (subnormal & if_zero));
}
#endif

/// Rounds to the nearest, ties to even.
inline unsigned short bfloat16_bits(float value) {
#ifdef SPOOL_CONVERTS_PAIRS
  return static_cast<unsigned short>(convert_pair<BFloat16>(value, 0));
#else
  const auto bits = bits_as<unsigned>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<unsigned short>((is_nan ? 0x7FC00000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
#endif
}

template <class To, class From>
inline To convert(From value) {
  if constexpr (kIsSame<To, From>) {
    return value;
  } else if constexpr (kIsSame<From, Boolean>) {
    return convert<To>(value.bits);
  } else if constexpr (kIsSame<From, Float16>) {
    return convert<To>(widen(value));
  } else if constexpr (kIsSame<From, BFloat16>) {
    return convert<To>(bits_as<float>(static_cast<unsigned>(value.bits) << 16));
  } else if constexpr (kIsSame<To, Boolean>) {
    return {static_cast<unsigned char>(value != 0)};
  } else if constexpr (kIsSame<To, Float16>) {
    return to_float16(static_cast<float>(value));
  } else if constexpr (kIsSame<To, BFloat16>) {
    return {bfloat16_bits(convert<float>(value))};
  } else if constexpr (kIsSame<To, float> && kIsSame<From, double>) {
    return to_float(value);
  } else if constexpr (sizeof(To) < 4) {
    // Through a wider integer, so that reals wrap around alike on every device.
    return static_cast<To>(static_cast<long long>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace spool
