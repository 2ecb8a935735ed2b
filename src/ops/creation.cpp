#include "spool/ops/creation.h"

#include "src/core/op.h"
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
    .kernel = [](const Launch& launch) { launch.backend.copy(launch.inputs[0], launch.outputs[0]); },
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
    .kernel = [](const Launch& launch) { launch.backend.iota(launch.outputs[0]); },
};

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

}  // namespace spool
