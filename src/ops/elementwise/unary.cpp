#include <numbers>

#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

using enum ElementwiseOp::Result;

constexpr ElementwiseOp kNegate({
    .name = "negate",
    .formula = Formula::negate,
    .gradients = {[](const Tensor& grad, const Saved&) { return -grad; }},
});

constexpr ElementwiseOp kAbs({
    .name = "abs",
    .formula = Formula::abs,
    .saves = kSavesInputs,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto x) { return where(0 < x, g, where(x < 0, -g, 0)); }, grad, saved.input());
    }},
});

constexpr ElementwiseOp kFloor({.name = "floor", .formula = Formula::floor});

constexpr ElementwiseOp kRound({.name = "round", .formula = Formula::round});

constexpr ElementwiseOp kRelu({
    .name = "relu",
    .formula = Formula::relu,
    .saves = kSavesOutput,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto y) { return where(y == 0, 0, g); }, grad, saved.output());
    }},
});

constexpr ElementwiseOp kExp({
    .name = "exp",
    .formula = Formula::exp,
    .result = floating,
    .saves = kSavesOutput,
    .gradients = {[](const Tensor& grad, const Saved& saved) { return grad * saved.output(); }},
});

constexpr ElementwiseOp kLog({
    .name = "log",
    .formula = Formula::log,
    .result = floating,
    .saves = kSavesInputs,
    .gradients = {[](const Tensor& grad, const Saved& saved) { return grad / saved.input(); }},
});

constexpr ElementwiseOp kSqrt({
    .name = "sqrt",
    .formula = Formula::sqrt,
    .result = floating,
    .saves = kSavesOutput,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto y) { return g / (2 * y); }, grad, saved.output());
    }},
});

constexpr ElementwiseOp kTanh({
    .name = "tanh",
    .formula = Formula::tanh,
    .result = floating,
    .saves = kSavesOutput,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto y) { return g * (1 - square(y)); }, grad, saved.output());
    }},
});

constexpr ElementwiseOp kSigmoid({
    .name = "sigmoid",
    .formula = Formula::sigmoid,
    .result = floating,
    .saves = kSavesOutput,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto y) { return g * y * (1 - y); }, grad, saved.output());
    }},
});

constexpr FunctionOp kExpm1{"expm1", [](auto x) { return expm1(x); }, [](auto x) { return exp(x); }};
constexpr FunctionOp kLog1p{"log1p", [](auto x) { return log1p(x); }, [](auto x) { return 1 / (1 + x); }};
constexpr FunctionOp kLogarithm{"logarithm", [](auto x, auto log_of_base) { return log(x) / log_of_base; },
                                [](auto x, auto log_of_base) { return 1 / log_of_base / x; }};
constexpr FunctionOp kRsqrt{"rsqrt", [](auto x) { return 1 / sqrt(x); },
                            [](auto x) { return -0.5 / abs(x) / sqrt(x); }};
constexpr FunctionOp kErf{"erf", [](auto x) { return erf(x); },
                          [](auto x) { return 2 * std::numbers::inv_sqrtpi * exp(-square(x)); }};
constexpr FunctionOp kCeil{"ceil", promoted, [](auto x) { return -floor(-x); }};
constexpr FunctionOp kTrunc{"trunc", promoted, [](auto x) { return where(x < 0, -floor(-x), floor(x)); }};
constexpr FunctionOp kSign{"sign", promoted, [](auto x) { return where(x < 0, -1, where(0 < x, 1, x)); }};

constexpr ElementwiseOp kProbability({
    .name = "checked_probability",
    .formula = Formula::probability,
    .result = floating,
    .gradients = {[](const Tensor& grad, const Saved&) { return grad; }},
});

}  // namespace

Tensor operator-(const Tensor& x) { return apply(kNegate, {x}); }
Tensor abs(const Tensor& x) { return apply(kAbs, {x}); }
Tensor square(const Tensor& x) { return x * x; }
Tensor floor(const Tensor& x) { return apply(kFloor, {x}); }
Tensor relu(const Tensor& x) { return apply(kRelu, {x}); }
Tensor exp(const Tensor& x) { return apply(kExp, {x}); }
Tensor log(const Tensor& x) { return apply(kLog, {x}); }
Tensor sqrt(const Tensor& x) { return apply(kSqrt, {x}); }
Tensor tanh(const Tensor& x) { return apply(kTanh, {x}); }
Tensor sigmoid(const Tensor& x) { return apply(kSigmoid, {x}); }
Tensor round(const Tensor& x) { return apply(kRound, {x}); }
Tensor checked_probability(const Tensor& x) { return apply(kProbability, {x}); }
Tensor expm1(const Tensor& x) { return kExpm1(x); }
Tensor log1p(const Tensor& x) { return kLog1p(x); }
Tensor rsqrt(const Tensor& x) { return kRsqrt(x); }
Tensor erf(const Tensor& x) { return kErf(x); }
Tensor ceil(const Tensor& x) { return kCeil(x); }
Tensor trunc(const Tensor& x) { return kTrunc(x); }
Tensor sign(const Tensor& x) { return kSign(x); }
Tensor log2(const Tensor& x) { return kLogarithm(x, std::numbers::ln2); }
Tensor log10(const Tensor& x) { return kLogarithm(x, std::numbers::ln10); }
Tensor reciprocal(const Tensor& x) { return 1 / x; }

}  // namespace spool
