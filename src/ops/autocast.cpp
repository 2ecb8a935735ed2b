#include "src/ops/autocast.h"

#include <utility>

#include "src/base/error.h"
#include "src/dispatch/context.h"

namespace spool {
namespace {

bool is_affected(const Tensor& x) {
  return dispatch_context().autocast != DType::f32 && x.defined() && is_floating(x.dtype()) && x.dtype() != DType::f64;
}

DType checked(DType dtype) {
  if (!is_floating(dtype) || dtype == DType::f64) fail("Autocast", "the dtype must be bf16, f16 or f32, not {}", dtype);
  return dtype;
}

}  // namespace

Autocast::Autocast(DType dtype) : previous_(std::exchange(dispatch_context().autocast, checked(dtype))) {}
Autocast::~Autocast() { dispatch_context().autocast = previous_; }

DType autocast_dtype() { return dispatch_context().autocast; }
Tensor for_matmul(const Tensor& x) { return is_affected(x) ? x.to(dispatch_context().autocast) : x; }
Tensor for_statistics(const Tensor& x) { return is_affected(x) ? x.to(DType::f32) : x; }
DType dtype_for_matmul(const Tensor& x) { return is_affected(x) ? dispatch_context().autocast : x.dtype(); }
DType dtype_for_statistics(const Tensor& x) { return is_affected(x) ? DType::f32 : x.dtype(); }

}  // namespace spool
