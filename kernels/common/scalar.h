#pragma once

#include "src/ir/convert.h"

// Scalar arithmetic that both devices use. This header is also compiled by NVRTC, so the includer declares `fmod` and
// `rint`.

namespace spool {

/// An error in the data, which only a kernel can notice.
enum class Fault : unsigned char { none, division_by_zero, index_out_of_range, class_out_of_range, not_a_probability };

/// Defined by each device. The CPU throws; CUDA notes the fault for the next read, and returns.
void report_fault(Fault fault, long long value, long long limit);

template <class T>
inline constexpr bool kIsReal = static_cast<T>(0.5) != 0;

/// Python's `a % b`.
template <class T>
T scalar_remainder(T a, T b) {
  T rest = 0;
  if constexpr (kIsReal<T>) {
    rest = static_cast<T>(::fmod(a, b));
  } else if (b == 0) {
    report_fault(Fault::division_by_zero, a, 0);
  } else if (b != -1) {  // The most negative integer divided by -1 would trap.
    rest = a % b;
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Python's `a // b`.
template <class T>
T scalar_quotient(T a, T b) {
  if constexpr (kIsReal<T>) {
    if (b == 0) return a / b;
    const auto rest = static_cast<T>(::fmod(a, b));
    // The division is exact but for rounding, so the nearest integer is the quotient towards zero.
    const auto truncated = static_cast<T>(::rint((a - rest) / b));
    return rest != 0 && (rest < 0) != (b < 0) ? truncated - 1 : truncated;
  } else {
    if (scalar_remainder(a, b) == 0) return b == 0 || b == -1 ? a * b : a / b;
    return a / b - ((a < 0) != (b < 0) ? 1 : 0);
  }
}

/// An integer's power, which wraps around. That of a negative exponent is rounded towards zero.
template <class T>
T integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  unsigned long long result = 1;
  auto factor = static_cast<unsigned long long>(base);
  for (auto bits = static_cast<unsigned long long>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

/// Whether `index` is from 0 to below `size`. If not, reports the fault.
inline bool check_index(long long index, long long size, Fault fault) {
  if (index >= 0 && index < size) return true;
  report_fault(fault, index, size);
  return false;
}

/// Gives its argument, and reports a fault if that is below 0 or above 1.
template <class T>
T scalar_probability(T value) {
  if (value < 0 || value > 1) report_fault(Fault::not_a_probability, bits_as<long long>(static_cast<double>(value)), 0);
  return value;
}

/// A row's cross entropy, from the target's logit and the mean logit, both less the row's maximum.
template <class T>
T smoothed_loss(T target_logit, T mean_logit, T log_total, T smoothing) {
  // Without smoothing the mean takes no part, and may be -inf.
  return smoothing == 0 ? log_total - target_logit
                        : log_total - (1 - smoothing) * target_logit - smoothing * mean_logit;
}

}  // namespace spool
