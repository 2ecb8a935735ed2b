#include <limits>

#include "spool/ops/reduction.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {

Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options) {
  const auto [rtol, atol, equal_nan] = options;
  if (!(rtol >= 0 && atol >= 0)) fail("isclose", "rtol and atol cannot be negative, but are {} and {}", rtol, atol);
  const OriginScope origin("isclose");
  const NoGrad comparisons_only;
  const auto as_real = [](const Tensor& x) {
    return is_literal(x) || is_floating(x.dtype()) ? at_least_f32(x) : x.to(DType::f64);
  };
  const auto is_within = [](auto x, auto y, auto relative, auto absolute) {
    const auto distance = abs(x - y);
    return where(distance < std::numeric_limits<double>::infinity(), distance <= absolute + relative * abs(y), x == y);
  };
  const Tensor close = fuse_to(DType::boolean, is_within, as_real(a.tensor()), as_real(b.tensor()), rtol, atol);
  const auto are_nan = [](auto x, auto y) { return where(x == x, x == y, y != y); };
  return equal_nan ? close | fuse_to(DType::boolean, are_nan, a, b) : close;
}

bool allclose(const Operand& a, const Operand& b, const CloseOptions& options) {
  return all(isclose(a, b, options)).item<bool>();
}

}  // namespace spool
