#include <algorithm>
#include <cmath>

#include "spool/ops/creation.h"
#include "src/ops/attributes.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/pointwise.h"
#include "src/ops/reduction.h"

// Reductions that are made of the elementary ones.

namespace spool {
namespace {

Tensor position_of_extreme(std::string_view op, const Tensor& x, int axis, const ReduceOptions& options) {
  axis = resolve_axis(op, axis, x.dim());
  if (x.size(axis) == 0) fail(op, "axis {} of {} is empty", axis, x.shape());
  return composite(op, {x}, ReducedAxes{axis, options.keepdim}, [&] {
    const NoGrad positions_only;
    const Tensor extreme = op == "argmax" ? max(x, axis, {.keepdim = true}) : min(x, axis, {.keepdim = true});
    // Positions are counted in the type that the values are compared in, if that holds them, so it is one pass.
    const DType dtype = x.size(axis) <= 1 << 24 || !is_floating(x.dtype()) ? arithmetic_type(x.dtype()) : DType::f64;
    const Tensor positions = arange(x.size(axis), {dtype, x.device()}).reshape(along_axis(axis, x.dim(), x.size(axis)));
    const auto candidate = [](auto value, auto best, auto position, auto none) {
      return where(value == best, position, where(value == value, none, position));
    };
    return min(fuse(candidate, x, extreme, positions, x.size(axis)), axis, options).to(DType::i64);
  });
}

/// Computes a statistic in the arithmetic type.
template <class Compute>
Tensor in_full_precision(std::string_view op, const Tensor& x, Compute compute) {
  require_floating(op, x);
  const OriginScope origin(op);
  const Tensor input = for_statistics(x);
  return compute(input.to(arithmetic_type(x.dtype()))).to(input.dtype());
}

}  // namespace

Tensor root(const Tensor& x, double degree) { return where(x == 0, 0, pow(where(x == 0, 1, x), 1 / degree)); }

Tensor argmax(const Tensor& x, int axis, const ReduceOptions& options) {
  return position_of_extreme("argmax", x, axis, options);
}
Tensor argmin(const Tensor& x, int axis, const ReduceOptions& options) {
  return position_of_extreme("argmin", x, axis, options);
}

Tensor any(const Tensor& x) { return any(x, all_axes(x.dim())); }
Tensor all(const Tensor& x) { return all(x, all_axes(x.dim())); }
Tensor var(const Tensor& x) { return var(x, all_axes(x.dim())); }
Tensor stddev(const Tensor& x) { return stddev(x, all_axes(x.dim())); }
Tensor norm(const Tensor& x) { return norm(x, all_axes(x.dim())); }
Tensor logsumexp(const Tensor& x) { return logsumexp(x, all_axes(x.dim())); }

Tensor any(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return sum(x.to(DType::boolean), axes, options) > 0;
}
Tensor all(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return sum(logical_not(x), axes, options) == 0;
}

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  const int64_t count = reduced_count(x.shape(), resolve_axes("var", axes, x.dim()));
  return in_full_precision("var", x, [&](const Tensor& wide) {
    const Tensor deviations = wide - mean(wide, axes, {.keepdim = true});
    return sum_of_squares(deviations, axes, {options.keepdim}) / std::max<int64_t>(count - options.correction, 0);
  });
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return in_full_precision("stddev", x, [&](const Tensor& wide) { return root(var(wide, axes, options), 2); });
}

Tensor norm(const Tensor& x, const Axes& axes, const NormOptions& options) {
  const double p = options.p;
  if (!(p > 0)) fail("norm", "p must be positive, but is {}", p);
  return in_full_precision("norm", x, [&, kept = ReduceOptions{options.keepdim}](const Tensor& wide) {
    if (std::isinf(p)) return max(abs(wide), axes, kept);
    if (p == 1) return sum(abs(wide), axes, kept);
    return root(p == 2 ? sum_of_squares(wide, axes, kept) : sum(pow(abs(wide), p), axes, kept), p);
  });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const Axes resolved = resolve_axes("logsumexp", axes, x.dim());
  return composite("logsumexp", {x}, ReducedAxes{resolved, options.keepdim}, [&] {
    return in_full_precision("logsumexp", is_floating(x.dtype()) ? x : x.to(DType::f32), [&](const Tensor& wide) {
      if (wide.numel() == 0) return log(sum(wide, axes, options));
      const Tensor peak = max(detach(wide), axes, {.keepdim = true});
      const Tensor shift = where(isfinite(peak), peak, 0);
      const Tensor logarithm = log(sum(exp(wide - shift), axes, options));
      return logarithm + shift.reshape(logarithm.shape());
    });
  });
}

}  // namespace spool
