#pragma once

#include "spool/tensor.h"

// Each reduction comes in two forms: over all elements, and over the axes given. An empty list reduces nothing.

#pragma GCC visibility push(default)
namespace spool {

struct ReduceOptions {
  bool keepdim = false;  ///< Keep the reduced axes, with size 1.
};

/// Integers and booleans sum to i64. Long sums stay accurate in every dtype.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// Needs a floating-point tensor. The mean of nothing is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// The extreme value, or NaN if there is one. Ties share the gradient equally. Throws if there is no element to pick.
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// Integers and booleans multiply as i64.
Tensor prod(const Tensor& x);
Tensor prod(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// Whether any element, or every one, is other than zero.
Tensor any(const Tensor& x);
Tensor any(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});
Tensor all(const Tensor& x);
Tensor all(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

/// `log(sum(exp(x)))`, without overflow.
Tensor logsumexp(const Tensor& x);
Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options = {});

struct NormOptions {
  double p = 2;  ///< Positive, or infinity.
  bool keepdim = false;
};

/// The p-norm of the elements, as of a vector. Their powers neither overflow nor underflow. Its gradient at zero is
/// zero.
Tensor norm(const Tensor& x);
Tensor norm(const Tensor& x, const Axes& axes, const NormOptions& options = {});

/// The first position of the extreme along an axis, as i64.
Tensor argmin(const Tensor& x, int axis, const ReduceOptions& options = {});
Tensor argmax(const Tensor& x, int axis, const ReduceOptions& options = {});

/// The same among all elements, in row-major order.
inline Tensor argmin(const Tensor& x) { return argmin(x.flatten(), 0); }
inline Tensor argmax(const Tensor& x) { return argmax(x.flatten(), 0); }

struct VarianceOptions {
  int correction = 1;  ///< Subtracted from the count: 1 is unbiased, 0 is the mean squared deviation.
  bool keepdim = false;
};

Tensor var(const Tensor& x);
Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options = {});

/// PyTorch's `std`.
Tensor stddev(const Tensor& x);
Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
