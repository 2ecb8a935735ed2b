#pragma once

#include <cstdint>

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

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Uniform integers in [0, high); i64 by default.
Tensor randint(std::int64_t high, const Shape& shape, const TensorOptions& options = {});
/// 0, 1, ..., count - 1 in random order; i64 by default.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

struct DropoutOptions {
  double p = 0.5;
  bool training = true;
};

/// In training, zeroes each element with probability `p` and divides the others by `1 - p`.
Tensor dropout(const Tensor& x, const DropoutOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
