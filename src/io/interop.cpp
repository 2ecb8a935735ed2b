#include "spool/interop.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <bit>

#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/dispatch/host_access.h"
#include "src/runtime/devices.h"
#include "src/tensor/tensor_impl.h"

#ifndef DLPACK_MAJOR_VERSION
/// The layout that DLPack 1 gives it, for older headers.
struct DLManagedTensorVersioned {
  struct {
    std::uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace spool {
namespace {

constexpr std::uint32_t kDlpackVersion = 1;
constexpr std::uint64_t kReadOnlyFlag = 1;
constexpr std::uint8_t kBoolCode = 6;  // kDLBool, which older headers lack.

DLDataType dlpack_type(DType dtype) {
  constexpr std::array<std::uint8_t, 10> kCodes{kBoolCode, kDLUInt,  kDLInt,    kDLInt,   kDLInt,
                                                kDLInt,    kDLFloat, kDLBfloat, kDLFloat, kDLFloat};
  return {kCodes.at(static_cast<int>(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(DLDataType type) {
  for (int index = 0; index <= static_cast<int>(DType::f64); ++index) {
    const DLDataType own = dlpack_type(static_cast<DType>(index));
    if (own.code == type.code && own.bits == type.bits && type.lanes == 1) return static_cast<DType>(index);
  }
  fail("from_dlpack", "there is no dtype for the code {} with {} bits and {} lanes", type.code, type.bits, type.lanes);
}

/// Once the last view has gone, the lender may reuse the memory at once, so the kernels on it must have run.
struct Borrowing {
  Borrowing(Backend& backend, std::shared_ptr<void> owner) : backend(backend), owner(std::move(owner)) {}
  ~Borrowing() { backend.wait(); }
  Borrowing(const Borrowing&) = delete;
  Borrowing& operator=(const Borrowing&) = delete;

  Backend& backend;
  std::shared_ptr<void> owner;
};

template <class Managed>
std::shared_ptr<Managed> take_over(Managed* tensor) {
  if (tensor == nullptr) fail("from_dlpack", "the tensor is null");
  return {tensor, [](Managed* each) {
            if (each->deleter != nullptr) each->deleter(each);
          }};
}

Tensor borrow(const DLTensor& source, std::shared_ptr<void> owner) {
  const DLDeviceType kind = source.device.device_type;
  if (kind != kDLCPU && kind != kDLCUDAHost && kind != kDLCUDA)
    fail("from_dlpack", "the device type {} is neither the CPU nor CUDA", static_cast<int>(kind));
  const auto rank = static_cast<std::size_t>(source.ndim);
  return from_blob(static_cast<std::byte*>(source.data) + source.byte_offset, Shape(std::span(source.shape, rank)),
                   {dtype_from(source.dtype), kind == kDLCUDA ? Device::cuda(source.device.device_id) : Device::cpu(),
                    Strides(std::span(source.strides, source.strides == nullptr ? 0 : rank)), std::move(owner)});
}

template <class Managed>
Managed* lend(const Tensor& tensor) {
  struct Loan {
    Managed managed;
    Tensor tensor;
  };
  const View view = settled_view(tensor);
  auto* loan = new Loan;
  loan->tensor = detach(tensor);
  TensorImpl& impl = loan->tensor.impl();
  impl.storage->is_shared_outside = true;
  const bool on_cuda = impl.device.kind() == Device::Kind::cuda;
  loan->managed.dl_tensor = {view.data,
                             {on_cuda ? kDLCUDA : kDLCPU, on_cuda ? impl.device.index() : 0},
                             impl.shape.size(),
                             dlpack_type(impl.dtype),
                             impl.shape.begin(),
                             impl.strides.begin(),
                             0};
  loan->managed.manager_ctx = loan;
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  return &loan->managed;
}

}  // namespace

Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options) {
  const Tensor result = blank("from_blob", shape, options.dtype, options.device);
  if (result.numel() == 0) return result;
  if (data == nullptr || std::bit_cast<std::uintptr_t>(data) % size_of(options.dtype) != 0) {
    fail("from_blob", "the address is null, or not aligned for {}", options.dtype);
  }
  if (!backend_of(options.device).can_reach(data))
    fail("from_blob", "the address is not of memory on {}", options.device);
  TensorImpl& impl = result.impl();
  if (!options.strides.empty()) impl.strides = options.strides;
  int64_t bytes = size_of(options.dtype);
  for (int axis = 0; axis < std::max(shape.size(), impl.strides.size()); ++axis) {
    // No step is ever taken along an axis of one element, so libraries give it any stride.
    if (impl.strides.size() == shape.size() && shape[axis] == 1)
      impl.strides[axis] = std::max<int64_t>(impl.strides[axis], 0);
    int64_t reach = 0;
    if (impl.strides.size() != shape.size() || impl.strides[axis] < 0 ||
        __builtin_mul_overflow(impl.strides[axis], (shape[axis] - 1) * size_of(options.dtype), &reach) ||
        __builtin_add_overflow(bytes, reach, &bytes)) {
      fail("from_blob", "the strides {} are negative, overflow, or do not fit the shape {}", to_string(impl.strides),
           shape);
    }
  }
  Storage& storage = *impl.storage;
  storage.bytes = static_cast<std::size_t>(bytes);
  storage.buffer = Buffer(data);
  storage.lender = std::make_shared<Borrowing>(backend_of(options.device), options.owner);
  storage.is_shared_outside = true;
  return result;
}

Tensor from_dlpack(DLManagedTensor* tensor) {
  const auto owner = take_over(tensor);
  return borrow(owner->dl_tensor, owner);
}

Tensor from_dlpack(DLManagedTensorVersioned* tensor) {
  const auto owner = take_over(tensor);
  if (owner->version.major != kDlpackVersion)
    fail("from_dlpack", "the tensor is of DLPack {}, and only version {} is known", owner->version.major,
         kDlpackVersion);
  const Tensor result = borrow(owner->dl_tensor, owner);
  return (owner->flags & kReadOnlyFlag) != 0 ? result.clone() : result;
}

DLManagedTensor* to_dlpack(const Tensor& tensor) { return lend<DLManagedTensor>(tensor); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* managed = lend<DLManagedTensorVersioned>(tensor);
  managed->version = {kDlpackVersion, 0};
  managed->flags = 0;
  return managed;
}

}  // namespace spool
