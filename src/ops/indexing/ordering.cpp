#include "spool/ops/ordering.h"

#include <bit>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/rearranging.h"
#include "src/ir/staging.h"
#include "src/ops/attributes.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

constexpr int64_t kHighestBitOfDynamicSize = int64_t{1} << 35;

constexpr Op kCumsum{
    .name = "cumsum",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      return {call.result(x.shape(), is_floating(x.dtype()) ? x.dtype() : DType::i64)};
    },
    .kernel =
        [](const Launch& launch) {
          const View& out = launch.outputs[0];
          const int axis = launch.attributes.as<int>();
          const int64_t inner = out.strides[axis];
          const Shape lines{out.shape.numel() / out.shape[axis] / inner, out.shape[axis], inner};
          const DType dtype = arithmetic_type(out.dtype);
          const View from = staged_input(launch.sink, launch.inputs[0], dtype, all_axes(out.shape.size()));
          const View to = staged_output(launch.sink, out, dtype, all_axes(out.shape.size()));
          launch.emit(ir::Scan{from.reshape(lines), to.reshape(lines)});
          write_back(launch.sink, to, out);
        },
    .gradient = [](const Saved& saved) -> Tensors {
      const int axis = saved.attributes().as<int>();
      return {flip(cumsum(flip(saved.grad(), axis), axis), axis)};
    },
};

/// Along the last axis.
constexpr Op kFirstPositions{
    .name = "argsort",
    .shape = [](const Call& call) -> Tensors {
      Shape shape = call.inputs[0].shape();
      shape.back() = call.attributes.as<Ranking>().count;
      return {call.result(shape, DType::i64)};
    },
    .kernel =
        [](const Launch& launch) {
          const View& x = launch.inputs[0];
          const View& out = launch.outputs[0];
          const int64_t rows = x.shape.numel() / x.shape.back();
          const View keys = staged_input(launch.sink, x, arithmetic_type(x.dtype), all_axes(x.shape.size()));
          launch.emit(ir::Sort{keys.reshape({rows, x.shape.back()}), launch.attributes.as<Ranking>().descending,
                               out.reshape({rows, out.shape.back()})});
        },
};

Tensor first_positions(std::string_view op, const Tensor& x, int axis, int64_t count, bool descending) {
  const OriginScope origin(op);
  const Ranking ranking{resolve_axis(op, axis, x.dim()), descending, count};
  if (count < 0 || count > x.size(axis)) fail(op, "cannot take {} elements from axis {} of {}", count, axis, x.shape());
  return composite("ranking", {x}, ranking,
                   [&] { return apply(kFirstPositions, {x.transpose(axis, -1)}, ranking).transpose(axis, -1); });
}

}  // namespace

Tensor cumsum(const Tensor& x, int axis) { return apply(kCumsum, {x}, resolve_axis("cumsum", axis, x.dim())); }

Tensor argsort(const Tensor& x, int axis, const SortOptions& options) {
  return first_positions("argsort", x, axis, x.size(resolve_axis("sort", axis, x.dim())), options.descending);
}

Sorted sort(const Tensor& x, int axis, const SortOptions& options) {
  const Tensor indices = argsort(x, axis, options);
  return {gather(x, axis, indices), indices};
}

Sorted topk(const Tensor& x, int64_t k, int axis, const TopKOptions& options) {
  const Tensor indices = first_positions("topk", x, axis, k, options.largest);
  return {gather(x, axis, indices), indices};
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, const SearchSortedOptions& options) {
  const Shape& shape = sorted.shape();
  if (shape.size() != 1 && (shape.empty() || values.dim() != shape.size() ||
                            !std::equal(shape.begin(), shape.end() - 1, values.shape().begin()))) {
    fail("searchsorted", "{} must be a vector, or have the leading axes of the values {}", shape, values.shape());
  }
  const NoGrad positions_only;
  const Tensor sought = shape.size() == 1 ? values.flatten() : values;
  Tensor count = zeros_like(sought).to(DType::i64);
  // All values are sought at once, a bit of the answer at a time.
  const auto highest_bit = static_cast<int64_t>(std::bit_floor<std::uint64_t>(shape.back()));
  for (int64_t stride = is_fixed_size(highest_bit) ? highest_bit : kHighestBitOfDynamicSize; stride > 0; stride /= 2) {
    const Tensor next = minimum(count + stride, shape.back());
    const Tensor element = gather(sorted, -1, next - 1);
    count = where(options.right ? sought < element : sought <= element, count, next);
  }
  return count.reshape(values.shape());
}

}  // namespace spool
