#include <limits>

#include "spool/ops/activation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/distributions/arguments.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"

// The Bernoulli and the categorical distribution. An outcome that cannot happen has the logarithm minus infinity, which
// must not turn a sum or a gradient into NaN.

namespace spool::distributions {
namespace {

const Tensor& given_one(std::string_view distribution, const Chances& chances) {
  if (chances.probs.defined() == chances.logits.defined()) fail(distribution, "give either probs or logits");
  const Tensor& given = chances.probs.defined() ? chances.probs : chances.logits;
  require_floating(distribution, given);
  return given;
}

/// `log`, whose gradient at 0 is 0.
Tensor log_of(const Tensor& probabilities) {
  const Tensor is_zero = probabilities == 0;
  return where(is_zero, -kInfinity, log(where(is_zero, 1, probabilities)));
}

/// One outcome's share of an expectation.
Tensor term(const Tensor& probability, const Tensor& value) {
  return probability * where((probability == 0) & ~isfinite(value), 0, value);
}

/// One outcome's share of a divergence, from the logarithms of its probabilities.
Tensor divergence_term(const Tensor& log_p, const Tensor& log_q) {
  const Tensor is_lost = (log_q == -kInfinity) & (log_p > -kInfinity);
  return where(is_lost, kInfinity, term(exp(log_p), where(is_lost, 0, log_p - log_q)));
}

}  // namespace

Bernoulli::Bernoulli(const Chances& chances, const DistributionOptions& options) {
  const Tensor& given = given_one("Bernoulli", chances);
  const bool has_probs = chances.probs.defined();
  probs_ = has_probs ? given : sigmoid(given);
  validate("Bernoulli", options, has_probs ? "the probabilities must be from 0 to 1" : "the logits cannot be NaN",
           [&] { return (probs_ >= 0) & (probs_ <= 1); });
  log_one_ = has_probs ? log_of(given) : logsigmoid(given);
  log_zero_ = has_probs ? where(given == 1, -kInfinity, log1p(-where(given == 1, 0, given))) : logsigmoid(-given);
}

Tensor Bernoulli::sample(const Shape& shape) const { return bernoulli(probs_.expand(extended_shape(shape))); }

Tensor Bernoulli::log_prob(const Tensor& value) const {
  const Tensor outcome = is_floating(value.dtype()) ? value : value.to(probs_.dtype());
  const Tensor is_impossible = (outcome != 0) & (outcome != 1) & ~isnan(outcome);
  return where(is_impossible, -kInfinity, term(outcome, log_one_) + term(1 - outcome, log_zero_));
}

Tensor Bernoulli::entropy() const { return -(term(probs_, log_one_) + term(exp(log_zero_), log_zero_)); }
Tensor Bernoulli::logits() const { return log_one_ - log_zero_; }
Tensor Bernoulli::variance() const { return probs_ * exp(log_zero_); }

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  return divergence_term(p.log_one_, q.log_one_) + divergence_term(p.log_zero_, q.log_zero_);
}

Categorical::Categorical(const Chances& chances, const DistributionOptions& options) {
  const Tensor& given = given_one("Categorical", chances);
  if (given.dim() == 0 || given.size(-1) == 0)
    fail("Categorical", "the chances must be [..., classes], with at least one class, but are {}", given.shape());
  if (chances.probs.defined()) {
    probs_ = given / sum(given, -1, {.keepdim = true});
    logits_ = log_of(probs_);
    validate("Categorical", options, "the probabilities must be finite, not negative, and not all zero",
             [&] { return (given >= 0) & (probs_ >= 0); });
  } else {
    logits_ = log_softmax(given, -1);
    probs_ = exp(logits_);
    validate("Categorical", options, "the logits cannot be NaN or infinity, or all minus infinity",
             [&] { return probs_ >= 0; });
  }
}

Shape Categorical::batch_shape() const {
  Shape shape = probs_.shape();
  shape.erase(shape.size() - 1);
  return shape;
}

Tensor Categorical::sample(const Shape& shape) const {
  const Tensor draws = multinomial(probs_, shape.numel(), {.replacement = true});
  return draws.unsqueeze(0).transpose(0, -1).reshape(extended_shape(shape));
}

Tensor Categorical::log_prob(const Tensor& value) const {
  require_indices("Categorical", "the values", value);
  const Shape shape = broadcast_shapes("Categorical", value.shape(), batch_shape());
  Shape with_classes = shape;
  with_classes.push_back(logits_.size(-1));
  return gather(logits_.expand(with_classes), -1, value.expand(shape).unsqueeze(-1)).squeeze(-1);
}

Tensor Categorical::entropy() const { return -sum(term(probs_, logits_), -1); }
Tensor Categorical::mode() const { return argmax(logits_, -1); }

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  if (p.logits().size(-1) != q.logits().size(-1))
    fail("kl_divergence", "the distributions have {} and {} classes", p.logits().size(-1), q.logits().size(-1));
  return sum(divergence_term(p.logits(), q.logits()), -1);
}

}  // namespace spool::distributions
