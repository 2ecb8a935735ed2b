#include <numbers>

#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

constexpr FunctionOp kSin{"sin", [](auto x) { return sin(x); }, [](auto x) { return cos(x); }};
constexpr FunctionOp kCos{"cos", [](auto x) { return cos(x); }, [](auto x) { return -sin(x); }};
constexpr FunctionOp kTan{"tan", [](auto x) { return sin(x) / cos(x); }, [](auto x) { return 1 / square(cos(x)); }};
constexpr FunctionOp kAtan{"atan", [](auto x) { return atan(x); }, [](auto x) { return 1 / (1 + square(x)); }};
constexpr FunctionOp kAsin{"asin", [](auto x) { return asin(x); }, [](auto x) { return 1 / sqrt(1 - square(x)); }};
constexpr FunctionOp kAcos{"acos", [](auto x) { return 2 * atan(sqrt((1 - x) / (1 + x))); },
                           [](auto x) { return -1 / sqrt(1 - square(x)); }};

// These forms neither cancel near zero nor overflow early.

constexpr auto kCoshOf = [](auto x) { return 0.5 * exp(0.5 * abs(x)) * exp(0.5 * abs(x)) + 0.5 * exp(-abs(x)); };
constexpr auto kSinhOf = [](auto x) { return tanh(x) * kCoshOf(x); };

constexpr FunctionOp kSinh{"sinh", kSinhOf, kCoshOf};
constexpr FunctionOp kCosh{"cosh", kCoshOf, kSinhOf};

/// `log1p(sum)`, for a sum that tends to `2 * x`, and so overflows before `x` does.
constexpr auto kLogOfDouble = [](auto x, auto sum) {
  const auto is_large = 1e18 < x;
  return log1p(where(is_large, x, sum)) + where(is_large, std::numbers::ln2, 0);
};

constexpr FunctionOp kAsinh{"asinh",
                            [](auto x) {
                              const auto size =
                                  kLogOfDouble(abs(x), abs(x) + abs(x) / (1 / abs(x) + sqrt(1 + 1 / square(x))));
                              return where(x < 0, -size, size);
                            },
                            [](auto x) { return 1 / where(1e18 < abs(x), abs(x), sqrt(square(x) + 1)); }};
constexpr FunctionOp kAcosh{"acosh", [](auto x) { return kLogOfDouble(x, x - 1 + sqrt(x - 1) * sqrt(x + 1)); },
                            [](auto x) { return 1 / where(1e18 < x, x, sqrt(square(x) - 1)); }};
constexpr FunctionOp kAtanh{"atanh", [](auto x) { return 0.5 * (log1p(x) - log1p(-x)); },
                            [](auto x) { return 1 / (1 - square(x)); }};

}  // namespace

Tensor sin(const Tensor& x) { return kSin(x); }
Tensor cos(const Tensor& x) { return kCos(x); }
Tensor tan(const Tensor& x) { return kTan(x); }
Tensor asin(const Tensor& x) { return kAsin(x); }
Tensor acos(const Tensor& x) { return kAcos(x); }
Tensor atan(const Tensor& x) { return kAtan(x); }
Tensor sinh(const Tensor& x) { return kSinh(x); }
Tensor cosh(const Tensor& x) { return kCosh(x); }
Tensor asinh(const Tensor& x) { return kAsinh(x); }
Tensor acosh(const Tensor& x) { return kAcosh(x); }
Tensor atanh(const Tensor& x) { return kAtanh(x); }

}  // namespace spool
