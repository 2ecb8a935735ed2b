#include "spool/ops/activation.h"

#include <numbers>

#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

constexpr FunctionOp kLeakyRelu{"leaky_relu", [](auto x, auto slope) { return where(x < 0, x * slope, x); },
                                [](auto g, auto x, auto slope) { return where(0 < x, g, weighted(g, slope)); },
                                [](auto g, auto x, auto /*slope*/) { return where(0 < x, 0, g * x); }};

constexpr FunctionOp kElu{"elu", [](auto x, auto alpha) { return where(0 < x, x, alpha * expm1(x)); },
                          [](auto x, auto alpha) { return where(0 < x, 1, alpha * exp(minimum(x, 0))); }};

constexpr FunctionOp kCelu{"celu", [](auto x, auto alpha) { return where(0 < x, x, alpha * expm1(x / alpha)); },
                           [](auto x, auto alpha) { return where(0 < x, 1, exp(minimum(x, 0) / alpha)); }};

constexpr FunctionOp kSilu{"silu", [](auto x) { return x * sigmoid(x); },
                           [](auto x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }};

constexpr auto kSoftplusOf = [](auto x) { return relu(x) + log1p(exp(-abs(x))); };
constexpr FunctionOp kSoftplus{"softplus", kSoftplusOf, [](auto x) { return sigmoid(x); }};

constexpr FunctionOp kScaledSoftplus{
    "scaled_softplus", [](auto x, auto beta) { return where(0 < x * beta, x, 0) + log1p(exp(-abs(x * beta))) / beta; },
    [](auto x, auto beta) { return sigmoid(x * beta); }};

constexpr FunctionOp kMish{"mish", [](auto x) { return x * tanh(kSoftplusOf(x)); },
                           [](auto x) {
                             const auto gate = tanh(kSoftplusOf(x));
                             return gate + x * sigmoid(x) * (1 - square(gate));
                           }};

constexpr FunctionOp kSoftsign{"softsign", [](auto x) { return x / (1 + abs(x)); },
                               [](auto x) { return 1 / square(1 + abs(x)); }};

// Unlike `clamp`, it passes no gradient on a bound.
constexpr FunctionOp kHardtanh{
    "hardtanh", ElementwiseOp::Result::promoted,
    [](auto x, auto low, auto high) { return minimum(maximum(x, low), high); },
    [](auto g, auto x, auto low, auto high) { return where(low < x, where(x < high, g, 0), 0); }};

// Its bounds are part of its program, where `compile` can see them.
constexpr FunctionOp kRelu6{"relu6", ElementwiseOp::Result::promoted, [](auto x) { return minimum(maximum(x, 0), 6); },
                            [](auto g, auto x) { return where(0 < x, where(x < 6, g, 0), 0); }};

constexpr auto kRamp = [](auto x) { return minimum(relu(x + 3), 6) / 6; };
constexpr FunctionOp kHardsigmoid{"hardsigmoid", kRamp, [](auto g, auto x) { return where(abs(x) < 3, g / 6, 0); }};
constexpr FunctionOp kHardswish{"hardswish", [](auto x) { return x * kRamp(x); },
                                [](auto g, auto x) { return where(x <= -3, 0, where(3 <= x, g, g * (x / 3 + 0.5))); }};

constexpr auto kNormalShare = [](auto x) { return 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1); };
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
constexpr FunctionOp kGelu{"gelu", [](auto x) { return x * kNormalShare(x); },
                           [](auto x) { return kNormalShare(x) + kNormalPeak * x * exp(-0.5 * square(x)); }};

constexpr double kCubic = 0.044715;
constexpr auto kTanhShare = [](auto x) { return sigmoid(4 * kNormalPeak * x * (1 + kCubic * square(x))); };
constexpr FunctionOp kGeluTanh{"gelu_tanh", [](auto x) { return x * kTanhShare(x); },
                               [](auto x) {
                                 const auto share = kTanhShare(x);
                                 return share + weighted(4 * kNormalPeak * x * (1 + 3 * kCubic * square(x)),
                                                         share * (1 - share));
                               }};

double nonzero(std::string_view op, std::string_view name, double value) {
  if (value == 0) fail(op, "{} cannot be 0", name);
  return value;
}

}  // namespace

Tensor relu6(const Tensor& x) { return ExportMode::active() != nullptr ? kHardtanh(x, 0, 6) : kRelu6(x); }
Tensor leaky_relu(const Tensor& x, double negative_slope) { return kLeakyRelu(x, negative_slope); }
Tensor elu(const Tensor& x, double alpha) { return kElu(x, alpha); }
Tensor silu(const Tensor& x) { return kSilu(x); }
Tensor mish(const Tensor& x) { return kMish(x); }
Tensor softsign(const Tensor& x) { return kSoftsign(x); }
Tensor logsigmoid(const Tensor& x) { return -kSoftplus(-x); }
Tensor hardsigmoid(const Tensor& x) { return kHardsigmoid(x); }
Tensor hardswish(const Tensor& x) { return kHardswish(x); }
Tensor gelu(const Tensor& x, GeluForm form) { return form == GeluForm::exact ? kGelu(x) : kGeluTanh(x); }
Tensor celu(const Tensor& x, double alpha) { return kCelu(x, nonzero("celu", "alpha", alpha)); }

Tensor selu(const Tensor& x) {
  return composite("selu", {x}, {}, [&] { return 1.0507009873554805 * elu(x, 1.6732632423543772); });
}

Tensor softplus(const Tensor& x, double beta) {
  return nonzero("softplus", "beta", beta) == 1 ? kSoftplus(x) : kScaledSoftplus(x, beta);
}

Tensor hardtanh(const Tensor& x, double min, double max) {
  if (!(min <= max)) fail("hardtanh", "min {} is above max {}", min, max);
  return kHardtanh(x, min, max);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  if (at_every_size(weight.numel() == 1)) return kLeakyRelu(x, weight.reshape({}));
  if (x.dim() < 2 || (weight.numel() != 1 && weight.shape() != Shape{x.size(1)})) {
    fail("prelu", "the weight {} must have one element, or one for each channel of {}", weight.shape(), x.shape());
  }
  return kLeakyRelu(x, weight.reshape(along_axis(1, x.dim(), weight.numel())));
}

Tensor glu(const Tensor& x, int axis) {
  const int64_t size = x.size(resolve_axis("glu", axis, x.dim()));
  if (size % 2 != 0) fail("glu", "axis {} of {} must have an even size", axis, x.shape());
  return x.slice(axis, 0, size / 2) * sigmoid(x.slice(axis, size / 2));
}

}  // namespace spool
