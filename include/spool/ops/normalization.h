#pragma once

#include <cstdint>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);

struct BatchNormOptions {
  Tensor weight = {};  ///< [channels]; none means ones.
  Tensor bias = {};    ///< [channels]; none means zeros.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalizes each channel of `x` [batch, channels, ...]. In training it uses the batch's statistics, and moves the
/// running ones, if they are defined, towards the batch's mean and unbiased variance. Otherwise it uses the running
/// ones.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options = {});

struct NormalizationOptions {
  Tensor weight = {};  ///< None means ones.
  Tensor bias = {};    ///< None means zeros.
  double eps = 1e-5;
};

/// Normalizes over the last axes, whose sizes are `shape`, as are the weight's and the bias's.
Tensor layer_norm(const Tensor& x, const Shape& shape, const NormalizationOptions& options = {});

/// The same without subtracting the mean.
Tensor rms_norm(const Tensor& x, const Shape& shape, const NormalizationOptions& options = {});

/// Normalizes each group of channels in each sample of `x` [batch, channels, ...]. The weight and bias are [channels].
Tensor group_norm(const Tensor& x, std::int64_t groups, const NormalizationOptions& options = {});

/// The same with a group for each channel.
Tensor instance_norm(const Tensor& x, const NormalizationOptions& options = {});

struct NormalizeOptions {
  double p = 2;
  double eps = 1e-12;  ///< The least that is divided by.
};

/// Divides by the norm along an axis.
Tensor normalize(const Tensor& x, int axis = 1, const NormalizeOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
