#include "src/ops/autocast.h"

#include <utility>

#include "src/base/error.h"

namespace spool {
namespace {

thread_local DType matmul_dtype = DType::f32;

bool is_affected(const Tensor& x) {
  return matmul_dtype != DType::f32 && x.defined() && is_floating(x.dtype()) && x.dtype() != DType::f64;
}

DType checked(DType dtype) {
  if (!is_floating(dtype) || dtype == DType::f64) fail("Autocast", "the dtype must be bf16, f16 or f32, not {}", dtype);
  return dtype;
}

}  // namespace

Autocast::Autocast(DType dtype) : previous_(std::exchange(matmul_dtype, checked(dtype))) {}
Autocast::~Autocast() { matmul_dtype = previous_; }

DType autocast_dtype() { return matmul_dtype; }
Tensor for_matmul(const Tensor& x) { return is_affected(x) ? x.to(matmul_dtype) : x; }
Tensor for_statistics(const Tensor& x) { return is_affected(x) ? x.to(DType::f32) : x; }
DType dtype_for_matmul(const Tensor& x) { return is_affected(x) ? matmul_dtype : x.dtype(); }
DType dtype_for_statistics(const Tensor& x) { return is_affected(x) ? DType::f32 : x.dtype(); }

}  // namespace spool
