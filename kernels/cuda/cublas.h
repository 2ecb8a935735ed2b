#pragma once

#include <cublasLt.h>

#include "kernels/common/matrix.h"
#include "kernels/cuda/context.h"

namespace spool::cuda {

/// Matmuls on cuBLASLt.
class Cublas {
 public:
  explicit Cublas(Context& context);
  ~Cublas();

  /// `out = a · b + bias`, or with `accumulate`, `out += a · b`. `bias` is optional, and `bias` and `out` are dense.
  /// Returns false, having done nothing, if the library cannot add this bias itself.
  bool multiply(const Matrix& a, const Matrix& b, const View& bias, const View& out, bool accumulate, bool tf32,
                KernelSink& scratch);

 private:
  struct Primitive;

  Primitive make_primitive(const Matrix& a, const Matrix& b, const View& bias, const View& out, bool tf32,
                           std::uint32_t alignment);

  Context& context_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  LruCache<Primitive> primitives_;
  std::mutex mutex_;
};

}  // namespace spool::cuda
