#include "src/ops/reduction/reduction.h"

#include <algorithm>
#include <utility>

#include "src/ops/attributes.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

Tensors reduced_result(const Call& call, DType dtype) {
  const auto& [axes, keepdim] = call.attributes.as<ReducedAxes>();
  return {call.result(reduced_shape(call.inputs[0].shape(), axes, keepdim), dtype)};
}

void launch_reduction(const Launch& launch, const Program& program, Reducer reducer, double scale = 1) {
  const View& x = launch.inputs[0];
  const View& out = launch.outputs[0];
  if (x.shape.numel() == 0) return launch.sink.fill(out, reducer == Reducer::product ? 1 : 0 * scale);
  Views operands = launch.all_operands();
  operands.back() = out.reshape(reduced_shape(x.shape, launch.attributes.as<ReducedAxes>().axes, true));
  launch.emit(ir::Reduction{{program, arithmetic_type(out.dtype), x.shape, std::move(operands)}, reducer, scale});
}

/// Gives a result, or its gradient, the axes that were reduced, with size 1.
Tensor with_reduced_axes(const Tensor& tensor, const Saved& saved) {
  return tensor.reshape(reduced_shape(saved.input_shape(), saved.attributes().as<ReducedAxes>().axes, true));
}

constexpr Op kSum{
    .name = "sum",
    .shape =
        [](const Call& call) {
          const DType dtype = call.inputs[0].dtype();
          return reduced_result(call, is_floating(dtype) ? dtype : DType::i64);
        },
    .kernel = [](const Launch& launch) { launch_reduction(launch, Program::identity(), Reducer::sum); },
    .gradient = [](const Saved& saved) -> Tensors {
      return {with_reduced_axes(saved.grad(), saved).expand(saved.input_shape())};
    },
};

constexpr Op kMean{
    .name = "mean",
    .shape =
        [](const Call& call) {
          require_floating("mean", call.inputs[0]);
          return reduced_result(call, call.inputs[0].dtype());
        },
    .kernel =
        [](const Launch& launch) {
          const int64_t count = reduced_count(launch.inputs[0].shape, launch.attributes.as<ReducedAxes>().axes);
          launch_reduction(launch, Program::identity(), Reducer::sum, 1 / static_cast<double>(count));
        },
    .gradient = [](const Saved& saved) -> Tensors {
      const int64_t count = reduced_count(saved.input_shape(), saved.attributes().as<ReducedAxes>().axes);
      return {with_reduced_axes(saved.grad() / count, saved).expand(saved.input_shape())};
    },
};

constexpr Op kProduct{
    .name = "prod",
    .shape = kSum.shape,
    .kernel = [](const Launch& launch) { launch_reduction(launch, Program::identity(), Reducer::product); },
    .saves = kSavesInputs,
    // The product of all the others, without dividing by a zero.
    .gradient = [](const Saved& saved) -> Tensors {
      const Axes& axes = saved.attributes().as<ReducedAxes>().axes;
      const Tensor is_zero = saved.input() == 0;
      const Tensor factors = where(is_zero, 1, at_least_f32(saved.input()));
      const Tensor others = prod(factors, axes, {.keepdim = true}) / factors;
      return {
          where(sum(is_zero, axes, {.keepdim = true}) == is_zero, with_reduced_axes(saved.grad(), saved) * others, 0)};
    },
};

template <Reducer kReducer>
constexpr Op kExtreme{
    .name = kReducer == Reducer::max ? "max" : "min",
    .shape =
        [](const Call& call) {
          const Tensor& x = call.inputs[0];
          const Axes& axes = call.attributes.as<ReducedAxes>().axes;
          if (reduced_count(x.shape(), axes) == 0) fail(call.op.name, "axes {} of {} are empty", axes, x.shape());
          return reduced_result(call, x.dtype());
        },
    .kernel = [](const Launch& launch) { launch_reduction(launch, Program::identity(), kReducer); },
    .saves = {.inputs = 1, .outputs = 1},
    .gradient = [](const Saved& saved) -> Tensors {
      const Tensor is_extreme = saved.input() == with_reduced_axes(saved.output(), saved);
      const Tensor ties = sum(is_extreme, saved.attributes().as<ReducedAxes>().axes, {.keepdim = true});
      // A NaN result equals no element, and makes the whole gradient NaN.
      const Tensor others = where(ties == 0, with_reduced_axes(saved.output(), saved), 0);
      return {where(is_extreme, with_reduced_axes(saved.grad(), saved) / ties, others)};
    },
};

constexpr Op kSumOfSquares{
    .name = "sum_of_squares",
    .shape = [](const Call& call) { return reduced_result(call, arithmetic_type(call.inputs[0].dtype())); },
    .kernel =
        [](const Launch& launch) {
          launch_reduction(launch, program_of<1>([](Value x) { return square(x); }), Reducer::sum);
        },
    .saves = kSavesInputs,
    .gradient = [](const Saved& saved) -> Tensors {
      return {saved.input() * with_reduced_axes(2 * saved.grad(), saved)};
    },
};

constexpr Op kSumOfProducts{
    .name = "sum_of_products",
    .shape = kSumOfSquares.shape,
    .kernel = [](const Launch& launch) { launch_reduction(launch, Program::of(Formula::multiply), Reducer::sum); },
    .saves = kSavesInputs,
    .gradient = [](const Saved& saved) -> Tensors {
      return {saved.input(1) * saved.grad(), saved.input(0) * saved.grad()};
    },
};

Tensor reduce(const Op& op, const Tensor& x, const Axes& axes, const ReduceOptions& options = {}) {
  return apply(op, {x}, ReducedAxes{resolve_axes(op.name, axes, x.dim()), options.keepdim});
}

}  // namespace

Tensor sum(const Tensor& x) { return sum(x, all_axes(x.dim())); }
Tensor mean(const Tensor& x) { return mean(x, all_axes(x.dim())); }
Tensor max(const Tensor& x) { return max(x, all_axes(x.dim())); }
Tensor min(const Tensor& x) { return min(x, all_axes(x.dim())); }

Tensor sum_of_squares(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kSumOfSquares, x, axes, options);
}

Tensor sum_of_products(const Tensor& a, const Tensor& b, int axis) {
  return apply(kSumOfProducts, {a, b}, ReducedAxes{axis, true});
}

Tensor sum(const Tensor& x, const Axes& axes, const ReduceOptions& options) { return reduce(kSum, x, axes, options); }

Tensor mean(const Tensor& x, const Axes& axes, const ReduceOptions& options) { return reduce(kMean, x, axes, options); }

Tensor max(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kExtreme<Reducer::max>, x, axes, options);
}

Tensor min(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kExtreme<Reducer::min>, x, axes, options);
}

Tensor prod(const Tensor& x) { return prod(x, all_axes(x.dim())); }
Tensor prod(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kProduct, x, axes, options);
}

Shape reduced_shape(const Shape& shape, const Axes& axes, bool keepdim) {
  Shape result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool reduced = std::ranges::count(axes, axis) > 0;
    if (!reduced || keepdim) result.push_back(reduced ? 1 : shape[axis]);
  }
  return result;
}

int64_t reduced_count(const Shape& shape, const Axes& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= shape[static_cast<int>(axis)];
  return count;
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Axes axes;
  for (int axis = 0, kept = shape.size() - x.dim(); axis < x.dim(); ++axis, ++kept) {
    if (kept < 0 || shape[kept] != x.shape()[axis]) axes.push_back(axis);
  }
  return sum(x, axes).reshape(shape);
}

}  // namespace spool
