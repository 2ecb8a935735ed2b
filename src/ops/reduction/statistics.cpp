#include <algorithm>
#include <cmath>

#include "spool/ops/creation.h"
#include "spool/ops/normalization.h"
#include "src/ops/attributes.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"
#include "src/ops/reduction/spread.h"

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

/// Rounds a statistic, which `compute` gives in the arithmetic type, only at the end.
template <class Compute>
Tensor statistic(std::string_view op, const Tensor& x, Compute compute) {
  require_floating(op, x);
  const OriginScope origin(op);
  return compute().to(dtype_for_statistics(x));
}

Tensor deviation(std::string_view op, const Tensor& x, const Axes& axes, const VarianceOptions& options,
                 bool takes_root) {
  const Axes resolved = resolve_axes(op, axes, x.dim());
  const int64_t divisor = std::max<int64_t>(reduced_count(x.shape(), resolved) - options.correction, 0);
  return statistic(op, x, [&] { return spread(x, {{resolved, options.keepdim}, true, takes_root, divisor}); });
}

Tensor unrounded_norm(const Tensor& x, const Axes& axes, const NormOptions& options) {
  const auto [p, keepdim] = options;
  if (!(p > 0)) fail("norm", "p must be positive, but is {}", p);
  const ReducedAxes reduced{resolve_axes("norm", axes, x.dim()), keepdim};
  if (p == 2) return spread(x, {reduced, false, true});
  if (std::isinf(p)) return max(abs(at_least_f32(x)), axes, {keepdim});
  return p == 1 || x.numel() == 0 ? sum(abs(at_least_f32(x)), axes, {keepdim}) : p_norm(x, reduced, p);
}

}  // namespace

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
  return deviation("var", x, axes, options, false);
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return deviation("stddev", x, axes, options, true);
}

Tensor norm(const Tensor& x, const Axes& axes, const NormOptions& options) {
  return statistic("norm", x, [&] { return unrounded_norm(x, axes, options); });
}

Tensor normalize(const Tensor& x, int axis, const NormalizeOptions& options) {
  return statistic("normalize", x, [&] {
    return x / clamp_min(unrounded_norm(x, axis, {.p = options.p, .keepdim = true}), options.eps);
  });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const Axes resolved = resolve_axes("logsumexp", axes, x.dim());
  return composite("logsumexp", {x}, ReducedAxes{resolved, options.keepdim}, [&] {
    const Tensor reals = is_floating(x.dtype()) ? x : x.to(DType::f32);
    return statistic("logsumexp", reals, [&] {
      const Tensor wide = at_least_f32(reals);
      if (wide.numel() == 0) return log(sum(wide, axes, options));
      const Tensor peak = max(detach(wide), axes, {.keepdim = true});
      const Tensor shift = where(isfinite(peak), peak, 0);
      const Tensor logarithm = log(sum(exp(wide - shift), axes, options));
      return logarithm + shift.reshape(logarithm.shape());
    });
  });
}

}  // namespace spool
