#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "spool/ops/creation.h"

#pragma GCC visibility push(default)
namespace spool {

/// The whole state of the process's Philox generator. The same state gives the same numbers on every device and with
/// any number of threads. A program starts at seed 0.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

void manual_seed(std::uint64_t seed);
RandomState get_rng_state();
void set_rng_state(RandomState state);

/// While it lives, this thread draws from a generator of its own, which the functions above then refer to.
class LocalRandom {
 public:
  [[nodiscard]] explicit LocalRandom(RandomState state);
  ~LocalRandom();
  LocalRandom(const LocalRandom&) = delete;
  LocalRandom& operator=(const LocalRandom&) = delete;

 private:
  RandomState state_;
  RandomState* previous_;
};

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Uniform integers in [0, high); i64 by default.
Tensor randint(std::int64_t high, const Shape& shape, const TensorOptions& options = {});

namespace detail {
Tensor randint_between(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options);
}  // namespace detail

/// The same in [low, high). It is a template, so that the braces of `randint(10, {3}, {})` stay a shape.
template <std::integral High>
Tensor randint(std::int64_t low, High high, const Shape& shape, const TensorOptions& options = {}) {
  return detail::randint_between(low, static_cast<std::int64_t>(high), shape, options);
}

/// 0, 1, ..., count - 1 in random order; i64 by default.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

Tensor rand_like(const Tensor& other);
Tensor randn_like(const Tensor& other);

/// With rate 1, and scale 1.
Tensor random_exponential(const Shape& shape, const TensorOptions& options = {});
Tensor random_gamma(double concentration, const Shape& shape, const TensorOptions& options = {});

Tensor random_beta(double alpha, double beta, const Shape& shape, const TensorOptions& options = {});

/// 1 with each probability, and else 0.
Tensor bernoulli(const Tensor& probabilities);

struct MultinomialOptions {
  bool replacement = false;
};

/// `count` positions along the last axis, drawn in proportion to the weights. Throws if one is negative or all are
/// zero.
Tensor multinomial(const Tensor& weights, std::int64_t count, const MultinomialOptions& options = {});

struct DropoutOptions {
  double p = 0.5;
  bool training = true;
};

/// In training, zeroes each element with probability `p` and divides the others by `1 - p`.
Tensor dropout(const Tensor& x, const DropoutOptions& options = {});

/// The same for whole channels of `x` [batch, channels, ...].
Tensor channel_dropout(const Tensor& x, const DropoutOptions& options = {});

// The same with the options in order. They are templates, so that `dropout(x, {})` does not mean a `p` of 0.

template <class Probability>
  requires std::is_arithmetic_v<Probability>
Tensor dropout(const Tensor& x, Probability p, bool training = true) {
  return dropout(x, {static_cast<double>(p), training});
}

template <class Probability>
  requires std::is_arithmetic_v<Probability>
Tensor channel_dropout(const Tensor& x, Probability p, bool training = true) {
  return channel_dropout(x, {static_cast<double>(p), training});
}

}  // namespace spool
#pragma GCC visibility pop
