#include "spool/ops/indexing.h"
#include "spool/ops/ordering.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

/// Gives its second operand, with the gradient of the first.
constexpr FunctionOp kInPlaceOf{"median", [](auto /*carrier*/, auto value) { return value; },
                                [](auto grad, auto /*carrier*/, auto /*value*/) { return grad; }};

}  // namespace

Sorted median(const Tensor& x, int axis, const ReduceOptions& options) {
  axis = resolve_axis("median", axis, x.dim());
  const int64_t count = x.size(axis);
  if (count == 0) fail("median", "axis {} of {} is empty", axis, x.shape());
  const OriginScope origin("median");
  // NaN is sorted to the end, where the first of them takes the middle's place.
  const Tensor numbers = sum(x == x, axis, {.keepdim = true});
  const Tensor indices = gather(argsort(x, axis), axis, where(numbers < count, numbers, (count - 1) / 2));
  const Tensor values = gather(x, axis, indices);
  return options.keepdim ? Sorted{values, indices} : Sorted{values.squeeze(axis), indices.squeeze(axis)};
}

Tensor median(const Tensor& x) {
  const OriginScope origin("median");
  Tensor middle = median(detach(x).flatten(), 0).values;
  if (!needs_history({&x, 1})) return middle;
  // The mean of the ties has the right gradient, but would round.
  const Tensor is_tie = (x == middle) | isnan(x);
  return kInPlaceOf(sum(where(is_tie, at_least_f32(x), 0)) / sum(is_tie), middle).to(x.dtype());
}

}  // namespace spool
