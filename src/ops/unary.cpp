#include "src/ops/pointwise.h"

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

constexpr ElementwiseOp kSin({
    .name = "sin",
    .formula = Formula::sin,
    .result = floating,
    .saves = kSavesInputs,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto x) { return g * cos(x); }, grad, saved.input());
    }},
});

constexpr ElementwiseOp kCos({
    .name = "cos",
    .formula = Formula::cos,
    .result = floating,
    .saves = kSavesInputs,
    .gradients = {[](const Tensor& grad, const Saved& saved) {
      return fuse([](auto g, auto x) { return -g * sin(x); }, grad, saved.input());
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

}  // namespace

Tensor operator-(const Tensor& x) { return apply(kNegate, {x}); }
Tensor abs(const Tensor& x) { return apply(kAbs, {x}); }
Tensor square(const Tensor& x) { return x * x; }
Tensor floor(const Tensor& x) { return apply(kFloor, {x}); }
Tensor relu(const Tensor& x) { return apply(kRelu, {x}); }
Tensor exp(const Tensor& x) { return apply(kExp, {x}); }
Tensor log(const Tensor& x) { return apply(kLog, {x}); }
Tensor sqrt(const Tensor& x) { return apply(kSqrt, {x}); }
Tensor sin(const Tensor& x) { return apply(kSin, {x}); }
Tensor cos(const Tensor& x) { return apply(kCos, {x}); }
Tensor tanh(const Tensor& x) { return apply(kTanh, {x}); }
Tensor sigmoid(const Tensor& x) { return apply(kSigmoid, {x}); }

}  // namespace spool
