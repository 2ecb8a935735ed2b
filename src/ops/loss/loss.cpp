#include "src/ops/loss/loss.h"

#include <limits>

#include "spool/ops/reduction.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"

// The losses that compare element by element.

namespace spool {
namespace {

constexpr auto kHuberSlope = [](auto x, auto y, auto delta) { return minimum(maximum(x - y, -delta), delta); };
constexpr FunctionOp kHuber{"huber_loss",
                            [](auto x, auto y, auto delta) {
                              const auto slope = minimum(abs(x - y), delta);
                              return slope * (abs(x - y) - 0.5 * slope);
                            },
                            kHuberSlope, [](auto x, auto y, auto delta) { return -kHuberSlope(x, y, delta); }};

constexpr auto kLogYes = [](auto p) { return maximum(log(p), -100); };
constexpr auto kLogNo = [](auto p) { return maximum(log1p(-p), -100); };
constexpr FunctionOp kBinary{
    "binary_cross_entropy",
    [](auto p, auto y, auto emphasis) {
      return (checked_probability(y) - 1) * kLogNo(p) - emphasis * y * kLogYes(checked_probability(p));
    },
    [](auto p, auto y, auto emphasis) { return ((1 - y) * p - emphasis * y * (1 - p)) / maximum(p * (1 - p), 1e-12); },
    [](auto p, auto /*y*/, auto emphasis) { return kLogNo(p) - emphasis * kLogYes(p); },
    [](auto p, auto y, auto /*emphasis*/) { return -y * kLogYes(p); }};

// The two classes' losses share their logarithm, which a program computes once.
constexpr auto kShared = [](auto x) { return log1p(exp(-abs(x))); };
constexpr auto kLossOfYes = [](auto x) { return relu(-x) + kShared(x); };
constexpr auto kLossOfNo = [](auto x) { return relu(x) + kShared(x); };
constexpr FunctionOp kBinaryWithLogits{
    "binary_cross_entropy_with_logits",
    [](auto x, auto y, auto emphasis) { return weighted(kLossOfNo(x), 1 - y) + weighted(kLossOfYes(x), emphasis * y); },
    [](auto x, auto y, auto emphasis) { return (1 + (emphasis - 1) * y) * sigmoid(x) - emphasis * y; },
    [](auto x, auto /*y*/, auto emphasis) { return emphasis * kLossOfYes(x) - kLossOfNo(x); },
    [](auto x, auto y, auto /*emphasis*/) { return weighted(kLossOfYes(x), y); }};

template <class Losses>
Tensor compare(std::string_view op, const Tensor& input, const Tensor& target, Reduction reduction, Losses losses) {
  require_floating(op, input);
  if (input.shape() != target.shape()) fail(op, "shapes differ: {} and {}", input.shape(), target.shape());
  const OriginScope origin(op);
  const std::array pair{for_statistics(input), for_statistics(target)};
  // One element's loss, or the sum of all, may overflow 16 bits where their mean does not.
  const Tensor loss = reduce_losses(losses(at_least_f32(pair[0]), at_least_f32(pair[1])), reduction);
  const DType dtype = promoted_dtype(pair);
  return size_of(dtype) == 2 ? loss.to(dtype) : loss;
}

template <class BinaryOp>
Tensor binary_loss(const BinaryOp& op, const Tensor& input, const Tensor& target,
                   const BinaryCrossEntropyOptions& options) {
  for (const Tensor& weight : {options.weight, options.pos_weight}) {
    if (weight.defined() && !broadcasts_to(weight.shape(), input.shape())) {
      fail(op.name, "a weight {} does not broadcast to {}", weight.shape(), input.shape());
    }
  }
  return compare(op.name, input, target, options.reduction, [&](const Tensor& x, const Tensor& y) {
    const Tensor losses = op(x, y, options.pos_weight.defined() ? Operand(options.pos_weight) : Operand(1.0));
    return options.weight.defined() ? losses * options.weight : losses;
  });
}

}  // namespace

Tensor reduce_losses(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::batchmean && losses.dim() > 0) return sum(losses) / losses.size(0);
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return compare("mse_loss", input, target, options.reduction,
                 [](const Tensor& x, const Tensor& y) { return square(x - y); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return compare("l1_loss", input, target, options.reduction,
                 [](const Tensor& x, const Tensor& y) { return abs(x - y); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  if (!(options.delta > 0)) fail("huber_loss", "delta must be positive, but is {}", options.delta);
  return compare("huber_loss", input, target, options.reduction,
                 [&](const Tensor& x, const Tensor& y) { return kHuber(x, y, options.delta); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  if (!(options.beta >= 0)) fail("smooth_l1_loss", "beta cannot be negative, but is {}", options.beta);
  return compare("smooth_l1_loss", input, target, options.reduction, [&](const Tensor& x, const Tensor& y) {
    return options.beta == 0 ? abs(x - y) : kHuber(x, y, options.beta) / options.beta;
  });
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  return binary_loss(kBinary, probabilities, target, options);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  return binary_loss(kBinaryWithLogits, logits, target, options);
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options) {
  return compare("kl_div", log_probabilities, target, options.reduction, [&](const Tensor& x, const Tensor& y) {
    // A class that the target rules out adds nothing, even if it is masked with -inf.
    if (options.log_target) return exp(y) * where(y == -std::numeric_limits<double>::infinity(), 0, y - x);
    return xlogy(y, y) - y * where(y == 0, 0, x);
  });
}

}  // namespace spool
