#pragma once

// This header is also compiled by NVRTC, so it includes nothing.

namespace spool {

enum class Reducer : unsigned char { sum, max, min, product };

/// Folds a value into a total. NaN wins.
template <class T>
constexpr T folded(Reducer reducer, T total, T value) {
  if (reducer == Reducer::sum) return total + value;
  if (reducer == Reducer::product) return total * value;
  return total != total || (reducer == Reducer::max ? value < total : total < value) ? total : value;
}

}  // namespace spool
