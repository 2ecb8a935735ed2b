#pragma once

#include <memory>

#include "spool/ops/creation.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Sharing memory with other code, without a copy. Spool does not see that code's writes, so make none while backward
// still needs the values. Inside `compile`, an op on such memory runs at once, as it would in eager code.

#pragma GCC visibility push(default)
namespace spool {

struct BlobOptions {
  DType dtype = DType::f32;
  Device device = Device::cpu();
  Strides strides = {};  ///< In elements, and not negative where a size is above 1. By default row-major.
  std::shared_ptr<void> owner =
      nullptr;  ///< Released with the last view. Without one, the memory must outlive them all.
};

/// A tensor on memory that is already there, and aligned for its dtype. On a GPU, its last view waits for the queued
/// kernels as it goes.
Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options = {});

/// Takes the DLPack tensor over, and calls its deleter with the last view, or at once if it throws. Work that was
/// queued for it on another CUDA stream must be done.
Tensor from_dlpack(DLManagedTensor* tensor);
/// The same for DLPack 1. A tensor that is marked read-only is copied.
Tensor from_dlpack(DLManagedTensorVersioned* tensor);

/// Waits for the device. The receiver calls the deleter.
DLManagedTensor* to_dlpack(const Tensor& tensor);
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

}  // namespace spool
#pragma GCC visibility pop
