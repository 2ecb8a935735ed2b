#pragma once

#include <cstdint>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// How a loss combines the losses of its samples.
enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;  ///< Samples of this class have no loss, and do not count towards the mean.
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// The cross entropy of `logits`, which are [classes], [batch, classes] or [batch, classes, ...]. `targets` are
/// integer class indices, shaped as the logits without their class axis, or probabilities shaped as the logits.
/// An index out of range throws; on CUDA, at the next read.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options = {});

struct MseLossOptions {
  Reduction reduction = Reduction::mean;
};

/// The squared difference of two tensors. Their shapes must be equal: they do not broadcast.
Tensor mse_loss(const Tensor& input, const Tensor& target, const MseLossOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
