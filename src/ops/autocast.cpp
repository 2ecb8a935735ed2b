#include "src/ops/autocast.h"

#include <utility>

#include "src/base/error.h"

namespace spool {
namespace {

thread_local DType product_dtype = DType::f32;

bool is_affected(const Tensor& x) {
  return product_dtype != DType::f32 && x.defined() && is_floating(x.dtype()) && x.dtype() != DType::f64;
}

DType checked(DType dtype) {
  if (!is_floating(dtype) || dtype == DType::f64) fail("Autocast", "the dtype must be bf16, f16 or f32, not {}", dtype);
  return dtype;
}

}  // namespace

Autocast::Autocast(DType dtype) : previous_(std::exchange(product_dtype, checked(dtype))) {}
Autocast::~Autocast() { product_dtype = previous_; }

DType autocast_dtype() { return product_dtype; }
Tensor for_product(const Tensor& x) { return is_affected(x) ? x.to(product_dtype) : x; }
Tensor for_statistics(const Tensor& x) { return is_affected(x) ? x.to(DType::f32) : x; }
DType dtype_for_product(const Tensor& x) { return is_affected(x) ? product_dtype : x.dtype(); }
DType dtype_for_statistics(const Tensor& x) { return is_affected(x) ? DType::f32 : x.dtype(); }

}  // namespace spool
