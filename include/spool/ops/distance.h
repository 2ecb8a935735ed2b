#pragma once

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

struct CdistOptions {
  double p = 2;  ///< From 0, which counts the features that differ, to infinity.
  /// Euclidean distances among more than 25 points come from a matrix product, which is much faster, but loses digits
  /// for points that are close beside their distance from the origin. This subtracts every pair instead.
  bool exact = false;
};

/// The p-norm distance from each point of `a` [..., rows, features] to each of `b` [..., columns, features], as
/// [..., rows, columns]. The leading axes broadcast. The gradient of a distance of zero is zero.
Tensor cdist(const Tensor& a, const Tensor& b, const CdistOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
