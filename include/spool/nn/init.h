#pragma once

#include <cstdint>

#include "spool/tensor.h"

// Each sets the values of a tensor in place. A weight is [out, in, kernel...].

#pragma GCC visibility push(default)
namespace spool::nn::init {

void uniform_(const Tensor& x, double low = 0, double high = 1);
void normal_(const Tensor& x, double mean = 0, double stddev = 1);

/// Normal, but only from `low` to `high`. Throws if less than a hundredth of the distribution lies there.
void trunc_normal_(const Tensor& x, double mean = 0, double stddev = 1, double low = -2, double high = 2);

/// Glorot's: the variance is `gain² * 2 / (fan_in + fan_out)`.
void xavier_uniform_(const Tensor& weight, double gain = 1);
void xavier_normal_(const Tensor& weight, double gain = 1);

enum class Fan : std::uint8_t { in, out };

struct KaimingOptions {
  double negative_slope = 0;  ///< Of the leaky ReLU that follows.
  Fan mode = Fan::in;
};

/// He's: the variance is `2 / (1 + negative_slope²) / fan`.
void kaiming_uniform_(const Tensor& weight, const KaimingOptions& options = {});
void kaiming_normal_(const Tensor& weight, const KaimingOptions& options = {});

/// Random orthonormal rows or, if there are fewer of those, columns, times the gain. Axes after the first are merged.
void orthogonal_(const Tensor& weight, double gain = 1);

}  // namespace spool::nn::init
#pragma GCC visibility pop
