#pragma once

#include "src/tensor/tensor_impl.h"

// What the host can learn of a tensor's memory, for which the work that a lazy mode holds back must be counted in.

namespace spool {

/// `view_of` for code outside any kernel: once all work that was deferred or queued on the device is done.
View settled_view(const Tensor& tensor);

/// Whether another tensor, such as a view or one saved for backward, has the same storage.
bool shares_storage(const Tensor& tensor);

/// Whether this handle is the only way to reach the tensor's memory, and no element of it appears twice.
bool is_exclusive(const Tensor& tensor);

}  // namespace spool
