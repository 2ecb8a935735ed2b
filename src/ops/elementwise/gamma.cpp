#include <limits>
#include <numbers>

#include "src/ops/elementwise/pointwise.h"

// The gamma function's logarithm and its derivatives. Stirling's series gives them from 8 on, the recurrence brings
// smaller positive numbers there, and the reflection formula covers the negative ones. The terms cancel near the zeros,
// so every dtype computes in f64.

namespace spool {
namespace {

using std::numbers::pi;

constexpr double kLogOfPi = 1.1447298858494002;
constexpr double kHalfLogOfTwoPi = 0.9189385332046727;

// With y = x (x + 7), the eight factors from x to x + 7 pair up into y, y + 6, y + 10 and y + 12.

constexpr auto kDigammaOfPositive = [](auto x) {
  const auto is_small = x < 8;
  const auto y = x * (x + 7);
  const auto skipped = (x + x + 7) * (1 / y + 1 / (y + 6) + 1 / (y + 10) + 1 / (y + 12));
  const auto z = where(is_small, x + 8, x);
  const auto r = 1 / square(z);
  const auto series =
      r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r * (1.0 / 132 - r * (691.0 / 32760))))));
  return log(z) - 0.5 / z - series - where(is_small, skipped, 0);
};

constexpr auto kLogGammaOfPositive = [](auto x) {
  const auto is_small = x < 8;
  const auto y = x * (x + 7);
  const auto skipped = log(where(is_small, y * (y + 6) * (y + 10) * (y + 12), 1));
  const auto z = where(is_small, x + 8, x);
  const auto r = 1 / square(z);
  const auto series =
      (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r * (1.0 / 1188 - r * (691.0 / 360360)))))) / z;
  const auto value = (z - 0.5) * (log(z) - 1) + (kHalfLogOfTwoPi - 0.5) + series - skipped;
  return where(abs(x - 1.5) == 0.5, 0, value);
};

/// For a negative number, how far it is above the nearest integer. That is exact, where `pi * x` would lose digits.
constexpr auto kOffset = [](auto x) { return where(x < 0, x - floor(x + 0.5), 0.5); };

/// What reflecting takes from digamma: `pi * cot(pi * x)` for a negative number, which is NaN at the poles.
constexpr auto kCotangentTerm = [](auto x) {
  const auto offset = kOffset(x);
  return where(x < 0, pi * (offset / offset) * sin(pi * (0.5 - abs(offset))) / sin(pi * offset), 0);
};

constexpr auto kTrigammaOfPositive = [](auto x) {
  auto skipped = 1 / square(x);
  for (int offset = 1; offset < 8; ++offset) skipped = skipped + 1 / square(x + offset);
  const auto z = x + 8;
  const auto r = 1 / square(z);
  const auto series = r * (1.0 / 6 - r * (1.0 / 30 - r * (1.0 / 42 - r * (1.0 / 30 - r * (5.0 / 66)))));
  return skipped + (1 + 0.5 / z + series) / z;
};

/// The numbers that are not negative, which the elements reflect to.
Tensor mirrored(const Tensor& x) {
  return fuse([](auto value) { return where(value < 0, 1 - value, value); }, x);
}

Tensor trigamma(const Tensor& x) {
  const auto reflect = [](auto value, auto other) {
    return where(value < 0, square(pi / sin(pi * kOffset(value))) - other, other);
  };
  const Tensor wide = x.to(DType::f64);
  return fuse(reflect, wide, fuse(kTrigammaOfPositive, mirrored(wide)));
}

/// Gives its second operand, with a gradient for the first: each function here is the derivative of the one before.
template <Tensor (*kDerivative)(const Tensor&)>
constexpr ElementwiseOp kWithDerivative({
    .name = "gamma_function",
    .program = []() -> const Program& { return program_of<2>([](Value /*x*/, Value result) { return result; }); },
    .saves = {.inputs = 0b01},
    .gradients = {[](const Tensor& grad, const Saved& saved) { return grad * kDerivative(saved.input(0)); }},
});

template <Tensor (*kDerivative)(const Tensor&), class Compute>
Tensor evaluate(std::string_view op, const Tensor& x, Compute compute) {
  const OriginScope origin(op);
  const Tensor wide = x.to(DType::f64);
  Tensor result = compute(detach(wide));
  if (needs_history({&x, 1})) result = apply(kWithDerivative<kDerivative>, {wide, result});
  return result.to(is_floating(x.dtype()) ? x.dtype() : DType::f32);
}

}  // namespace

Tensor lgamma(const Tensor& x) {
  const auto reflect = [](auto value, auto other) {
    const auto reflected = kLogOfPi - log(sin(pi * abs(kOffset(value)))) - other;
    return where(value < 0, where(value == -std::numeric_limits<double>::infinity(), -value, reflected), other);
  };
  return evaluate<digamma>(
      "lgamma", x, [&](const Tensor& wide) { return fuse(reflect, wide, fuse(kLogGammaOfPositive, mirrored(wide))); });
}

Tensor digamma(const Tensor& x) {
  return evaluate<trigamma>("digamma", x, [](const Tensor& wide) {
    return fuse(kDigammaOfPositive, mirrored(wide)) - fuse(kCotangentTerm, wide);
  });
}

}  // namespace spool
