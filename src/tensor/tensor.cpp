#include "spool/tensor.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/base/recycling.h"
#include "src/runtime/devices.h"
#include "src/tensor/tensor_impl.h"

namespace spool {
namespace {

// Sizes of 0 count as 1 here, since strides must not overflow either.
void check_shape(std::string_view op, const Shape& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail(op, "sizes cannot be negative: {}", shape);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      fail(op, "the size of a {} tensor of shape {} overflows 64 bits", dtype, shape);
    }
  }
}

}  // namespace

PackCache& LazyPackCache::get(std::size_t block_bytes) {
  PackCache* cache = cache_.load(std::memory_order_acquire);
  if (cache != nullptr) return *cache;
  auto made = std::make_unique<PackCache>(block_bytes);
  return cache_.compare_exchange_strong(cache, made.get()) ? *made.release() : *cache;
}

Tensor blank(std::string_view op, const Shape& shape, DType dtype, Device device) {
  return blank(op, shape, dtype, device, all_axes(shape.size()));
}

Tensor blank(std::string_view op, const Shape& shape, DType dtype, Device device, const Axes& order) {
  check_shape(op, shape, dtype);
  auto impl = make_recycled<TensorImpl>();
  impl->storage = make_recycled<Storage>();
  impl->storage->bytes = shape.numel() * size_of(dtype);
  impl->shape = shape;
  impl->strides = dense_strides(shape, order);
  impl->dtype = dtype;
  impl->device = device;
  return Tensor(std::move(impl));
}

Tensor alias(const Tensor& base) { return alias(base, base.shape(), base.strides()); }

Tensor alias(const Tensor& base, const Shape& shape, const Strides& strides, int64_t offset) {
  const TensorImpl& source = base.impl();
  check_shape("view", shape, source.dtype);
  auto impl = make_recycled<TensorImpl>();
  impl->storage = source.storage;
  impl->literal = source.literal;
  impl->is_untracked_view = true;
  impl->offset = shape.numel() == 0 ? 0 : source.offset + offset;
  impl->shape = shape;
  impl->strides = strides;
  impl->dtype = source.dtype;
  impl->device = source.device;
  return Tensor(std::move(impl));
}

View view_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  const TensorImpl& impl = tensor.impl();
  if (impl.literal) return View::of(*impl.literal);
  Storage& storage = *impl.storage;
  require_computed(storage);
  if (storage.buffer.data() == nullptr) storage.buffer = Buffer(backend_of(impl.device).allocator(), storage.bytes);
  return {storage.buffer.data() + impl.offset * size_of(impl.dtype), impl.dtype, impl.shape, impl.strides};
}

void require_computed(const Storage& storage) {
  if (storage.awaited_from == nullptr) return;
  fail("tensor",
       "it has no values: it comes from infer_shapes, or from a compiled function that failed before it got that far, "
       "or is still running on another thread. Or it is a parametrized weight outside a call of its layer, which needs "
       "nn::CachedWeights");
}

void replace_contents(const Tensor& tensor, const Tensor& source) {
  TensorImpl contents = source.impl();
  contents.is_parameter = tensor.impl().is_parameter;
  contents.is_frozen = tensor.impl().is_frozen;
  contents.recorded_writes = tensor.impl().recorded_writes;
  contents.refresh_view = tensor.impl().refresh_view;
  contents.base = nullptr;
  contents.is_untracked_view = false;
  contents.storage->is_weight = tensor.impl().storage->is_weight;
  tensor.impl() = std::move(contents);
}

const Shape& Tensor::shape() const { return impl().shape; }
const Strides& Tensor::strides() const { return impl().strides; }
int64_t Tensor::size(int axis) const { return shape()[resolve_axis("size", axis, dim())]; }
DType Tensor::dtype() const { return impl().dtype; }
Device Tensor::device() const { return impl().device; }
bool Tensor::is_contiguous() const { return same_addresses(shape(), strides(), dense_strides(shape())); }
bool Tensor::requires_grad() const { return impl().requires_grad(); }

void Tensor::throw_undefined() { fail("tensor", "an undefined tensor was used"); }

Operand::Operand(Number number) : tensor_(make_recycled<TensorImpl>()) {
  tensor_.impl().literal = number;
  tensor_.impl().dtype = number.dtype();
}

}  // namespace spool
