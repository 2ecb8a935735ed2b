#pragma once

#include <algorithm>

#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/onednn/onednn.h"

// Which library computes what. The rules depend only on shapes, dtypes and the processor, so results repeat from run to
// run.

namespace spool::cpu {

inline bool on_onednn(DType dtype) {
  if constexpr (onednn::kIsBuilt) return onednn::supports(dtype);
  return false;
}

/// On processors with AVX2 alone, OpenBLAS is up to a fifth faster than oneDNN once every side of a matmul is long.
inline bool is_faster_on_blas(int64_t rows, int64_t inner, int64_t columns) {
  constexpr int64_t kShortestSide = 256;
  if constexpr (onednn::kIsBuilt) {
    static const bool has_avx2_alone = blas::uses_avx2() && !onednn::uses_avx512();
    return has_avx2_alone && std::min({rows, inner, columns}) >= kShortestSide;
  }
  return true;
}

/// 16-bit floats are computed as f32 where the processor lacks them.
inline DType working_dtype(DType dtype) { return on_onednn(dtype) ? dtype : arithmetic_type(dtype); }

}  // namespace spool::cpu
