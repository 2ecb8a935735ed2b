#pragma once

#include "spool/autocast.h"
#include "spool/tensor.h"

namespace spool {

/// The dtype of this thread's Autocast; f32 if there is none.
DType autocast_dtype();

/// Under Autocast, an operand of a matmul in the 16-bit dtype. Anything else is returned as it is.
Tensor for_matmul(const Tensor& x);

/// Under Autocast, an operand of a statistic or a loss in f32.
Tensor for_statistics(const Tensor& x);

/// The dtypes that those two give.
DType dtype_for_matmul(const Tensor& x);
DType dtype_for_statistics(const Tensor& x);

}  // namespace spool
