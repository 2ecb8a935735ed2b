#include "spool/ops/creation.h"

#include <algorithm>
#include <cmath>

#include "spool/ops/elementwise.h"
#include "src/dispatch/op.h"
#include "src/ops/attributes.h"

namespace spool {
namespace {

Tensors created(const Call& call) {
  const auto& [shape, dtype, device] = call.attributes.as<Creation>();
  return {blank(call.op.name, shape, dtype, device)};
}

constexpr Op kFull{
    .name = "full",
    .shape = created,
    .kernel = [](const Launch& launch) { launch.sink.copy(launch.inputs[0], launch.outputs[0]); },
};

constexpr Op kFullLike{
    .name = "full_like",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& other = call.inputs[1];
      return {call.result(other.shape(), other.dtype(), memory_order(other))};
    },
    .kernel = kFull.kernel,
};

constexpr Op kArange{
    .name = "arange",
    .shape = created,
    .kernel = [](const Launch& launch) { launch.emit(ir::Iota{launch.outputs[0]}); },
};

/// In unsigned arithmetic, which holds the distance between any two integers.
std::uint64_t count_steps(int64_t start, int64_t end, int64_t step) {
  if (step > 0 ? end <= start : start <= end) return 0;
  const std::uint64_t direction = step > 0 ? 1 : -1;
  return (direction * end - direction * start - 1) / (direction * step) + 1;
}

}  // namespace

Tensor from_host(const void* data, DType dtype, int64_t count, const Shape& shape, const TensorOptions& options) {
  const Tensor result = blank("tensor", shape, dtype, options.device);
  if (result.numel() != count) fail("tensor", "{} values do not fill the shape {}", count, shape);
  const View view = view_of(result);
  if (count > 0) backend_of(options.device).upload(data, view.data, view.dense_bytes());
  return result.to(options.dtype.value_or(dtype));
}

Tensor full(const Shape& shape, Number value, const TensorOptions& options) {
  return apply(kFull, {Operand(value).tensor()},
               Creation{shape, options.dtype.value_or(value.dtype()), options.device});
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor full_like(const Tensor& other, Number value) { return apply(kFullLike, {Operand(value).tensor(), other}); }
Tensor zeros_like(const Tensor& other) { return full_like(other, 0); }
Tensor ones_like(const Tensor& other) { return full_like(other, 1); }

Tensor arange(int64_t end, const TensorOptions& options) {
  return apply(kArange, {}, Creation{{end}, DType::i64, options.device}).to(options.dtype.value_or(DType::i64));
}

Tensor arange(Number start, Number end, Number step, const TensorOptions& options) {
  const DType dtype = promote_types(promote_types(start.dtype(), end.dtype()), promote_types(step.dtype(), DType::i64));
  const double count =
      is_floating(dtype) || step.as<double>() == 0
          ? std::max(std::ceil((end.as<double>() - start.as<double>()) / step.as<double>()), 0.0)
          : static_cast<double>(count_steps(start.as<int64_t>(), end.as<int64_t>(), step.as<int64_t>()));
  if (step.as<double>() == 0 || !(count < 0x1p62)) {
    fail("arange", "steps of {} do not lead from {} to {}", step.as<double>(), start.as<double>(), end.as<double>());
  }
  const Tensor counted = arange(static_cast<int64_t>(count), {is_floating(dtype) ? DType::f64 : dtype, options.device});
  return (counted * step + start).to(options.dtype.value_or(dtype));
}

Tensor linspace(double start, double end, int64_t count, const TensorOptions& options) {
  const Tensor shares = arange(count, {DType::f64, options.device}) / std::max<int64_t>(count - 1, 1);
  return lerp(start, end, shares).to(options.dtype.value_or(DType::f32));
}

Tensor eye(int64_t size, const TensorOptions& options) {
  const Tensor positions = arange(size, {.device = options.device});
  return (positions.unsqueeze(1) == positions).to(options.dtype.value_or(DType::f32));
}

}  // namespace spool
