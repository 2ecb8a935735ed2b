#pragma once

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

}  // namespace spool
#pragma GCC visibility pop
