#pragma once

#include "src/ir/convert.h"

// This header is also compiled by NVRTC.

namespace spool {

/// An unsigned integer that is ordered as the number is, which is a float, a double or a 64-bit integer. NaN is the
/// largest number, and the two zeros are equal.
template <class T>
unsigned long long sort_key(T value, bool descending) {
  constexpr unsigned long long kSign = 1ULL << (8 * sizeof(T) - 1);
  unsigned long long key = 0;
  if constexpr (kIsSame<T, float>) {
    key = bits_as<unsigned>(value);
  } else {
    key = bits_as<unsigned long long>(value);
  }
  if constexpr (kIsSame<T, float> || kIsSame<T, double>) {
    key = (key & kSign) != 0 ? 2 * kSign - key : key | kSign;
    if (value != value) key = 2 * kSign - 1;
  } else {
    key ^= kSign;
  }
  return descending ? ~key : key;
}

}  // namespace spool
