#pragma once

#include <cstdint>

#include "spool/ops/reduction.h"
#include "spool/tensor.h"

// Ops along one axis that depend on the order of its elements. Sorting is stable, and takes NaN as the largest value.

#pragma GCC visibility push(default)
namespace spool {

/// Running sums. Integers and booleans give i64.
Tensor cumsum(const Tensor& x, int axis);

struct Sorted {
  Tensor values;
  Tensor indices;  ///< i64: where along the axis each value was.
};

struct SortOptions {
  bool descending = false;
};

Sorted sort(const Tensor& x, int axis = -1, const SortOptions& options = {});
Tensor argsort(const Tensor& x, int axis = -1, const SortOptions& options = {});

struct TopKOptions {
  bool largest = true;
};

/// The `k` largest values, or smallest, with the most extreme first.
Sorted topk(const Tensor& x, std::int64_t k, int axis = -1, const TopKOptions& options = {});

/// The middle value, the lower of two, or NaN if there is one. Ties share the gradient. Throws if `x` is empty.
Tensor median(const Tensor& x);
/// The same along an axis, with its position, which alone gets the gradient.
Sorted median(const Tensor& x, int axis, const ReduceOptions& options = {});

struct SearchSortedOptions {
  bool right = false;  ///< Go past equal elements.
};

/// For each value, how many elements of `sorted` come before it. `sorted` ascends along its last axis, and is a vector
/// or has the leading axes of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, const SearchSortedOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
