#pragma once

#include <limits>

#include "spool/dtype.h"
#include "src/base/layout.h"
#include "src/ir/formulas.h"
#include "src/ir/reducer.h"

namespace spool {

/// The formula that folds two partial results.
constexpr Formula formula_of(Reducer reducer) {
  if (reducer == Reducer::sum) return Formula::add;
  if (reducer == Reducer::product) return Formula::multiply;
  return reducer == Reducer::max ? Formula::maximum : Formula::minimum;
}

/// The result for no elements.
template <class T>
constexpr T reduction_identity(Reducer reducer) {
  using Limits = std::numeric_limits<T>;
  if (reducer == Reducer::sum) return 0;
  if (reducer == Reducer::product) return 1;
  if (reducer == Reducer::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

inline Number reduction_identity(Reducer reducer, DType arithmetic) {
  if (is_floating(arithmetic)) return reduction_identity<double>(reducer);
  return reduction_identity<int64_t>(reducer);
}

}  // namespace spool
