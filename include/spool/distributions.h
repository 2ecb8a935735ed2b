#pragma once

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool::distributions {

struct DistributionOptions {
  /// Throw if a parameter is out of range. That reads it on the host, which waits for a GPU, and splits a compiled
  /// function into two plans.
  bool validate_args = true;
};

/// A batch of independent distributions. Their parameters broadcast; numbers alone give f32 on the CPU.
class Distribution {
 public:
  virtual ~Distribution() = default;

  virtual Shape batch_shape() const = 0;

  /// Draws without a gradient, as [shape..., batch...].
  virtual Tensor sample(const Shape& shape = {}) const;
  /// The same with a gradient for the parameters. Throws for a discrete distribution.
  virtual Tensor rsample(const Shape& shape = {}) const;

  /// The logarithm of the density or of the probability. The values broadcast with the batch.
  virtual Tensor log_prob(const Tensor& value) const = 0;
  virtual Tensor entropy() const = 0;

 protected:
  Distribution() = default;
  Distribution(const Distribution&) = default;
  Distribution& operator=(const Distribution&) = default;

  /// [shape..., batch...].
  Shape extended_shape(const Shape& shape) const;
};

class Normal : public Distribution {
 public:
  /// The scale is the standard deviation, and must be positive.
  Normal(const Operand& loc, const Operand& scale, const DistributionOptions& options = {});

  Shape batch_shape() const override { return loc_.shape(); }
  Tensor rsample(const Shape& shape = {}) const override;
  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;

  const Tensor& mean() const { return loc_; }
  const Tensor& stddev() const { return scale_; }
  Tensor variance() const;

 private:
  Tensor loc_;
  Tensor scale_;
};

/// From `low` to before `high`. Elsewhere `log_prob` is minus infinity.
class Uniform : public Distribution {
 public:
  Uniform(const Operand& low, const Operand& high, const DistributionOptions& options = {});

  Shape batch_shape() const override { return low_.shape(); }
  Tensor rsample(const Shape& shape = {}) const override;
  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;

  const Tensor& low() const { return low_; }
  const Tensor& high() const { return high_; }
  Tensor mean() const;
  Tensor variance() const;

 private:
  Tensor low_;
  Tensor high_;
};

/// Between 0 and 1, with a density in proportion to `x^(concentration1 - 1) * (1 - x)^(concentration0 - 1)`. Elsewhere
/// `log_prob` is minus infinity.
class Beta : public Distribution {
 public:
  /// Both must be positive.
  Beta(const Operand& concentration1, const Operand& concentration0, const DistributionOptions& options = {});

  Shape batch_shape() const override { return alpha_.shape(); }
  /// Draws never round to 0 or 1. They have first derivatives only.
  Tensor rsample(const Shape& shape = {}) const override;
  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;

  const Tensor& concentration1() const { return alpha_; }
  const Tensor& concentration0() const { return beta_; }
  Tensor mean() const;
  Tensor variance() const;

 private:
  Tensor alpha_;
  Tensor beta_;
};

/// Give one of the two, as in `Categorical({.logits = scores})`.
struct Chances {
  Tensor probs = {};
  Tensor logits = {};
};

/// 1 with a probability, and else 0, in the parameter's dtype.
class Bernoulli : public Distribution {
 public:
  explicit Bernoulli(const Chances& chances, const DistributionOptions& options = {});

  Shape batch_shape() const override { return probs_.shape(); }
  Tensor sample(const Shape& shape = {}) const override;
  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;

  const Tensor& probs() const { return probs_; }
  Tensor logits() const;
  const Tensor& mean() const { return probs_; }
  Tensor variance() const;

 private:
  friend Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

  Tensor probs_;
  Tensor log_one_;  ///< The logarithms of the two outcomes' probabilities.
  Tensor log_zero_;
};

/// A position along the last axis of the chances, as i64. They need not be normalized, and a logit of minus infinity
/// rules a class out.
class Categorical : public Distribution {
 public:
  explicit Categorical(const Chances& chances, const DistributionOptions& options = {});

  Shape batch_shape() const override;
  Tensor sample(const Shape& shape = {}) const override;
  /// Throws if a value is not a class; on CUDA, at the next read.
  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;

  /// Both are normalized.
  const Tensor& probs() const { return probs_; }
  const Tensor& logits() const { return logits_; }
  /// The likeliest class.
  Tensor mode() const;

 private:
  Tensor probs_;
  Tensor logits_;
};

// The Kullback-Leibler divergence of `p` from `q`. The batches broadcast.

Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const Uniform& p, const Uniform& q);
Tensor kl_divergence(const Beta& p, const Beta& q);
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);
Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace spool::distributions
#pragma GCC visibility pop
