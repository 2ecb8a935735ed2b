#pragma once

#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/onednn/onednn.h"

// Which library computes what. The rules depend only on shapes, dtypes and the processor, so results repeat from run to
// run.

namespace spool::cpu {

inline bool on_onednn(DType dtype) {
  if constexpr (onednn::kIsBuilt) return onednn::supports(dtype);
  return false;
}

/// 16-bit floats are computed as f32 where the processor lacks them.
inline DType working_dtype(DType dtype) { return on_onednn(dtype) ? dtype : arithmetic_type(dtype); }

}  // namespace spool::cpu
