#pragma once

#include <cstdint>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// How a loss combines the losses of its samples. `batchmean` divides their sum by the size of the first axis.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

struct CrossEntropyOptions {
  Tensor weight = {};                ///< [classes]. With class indices, the mean divides by the targets' weights.
  std::int64_t ignore_index = -100;  ///< Samples of this class have no loss, and do not count towards the mean.
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// The cross entropy of `logits`, which are [classes], [batch, classes] or [batch, classes, ...]. `targets` are
/// integer class indices, shaped as the logits without their class axis, or probabilities shaped as the logits.
/// An index out of range throws; on CUDA, at the next read.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options = {});

/// The same for log-probabilities.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets, const CrossEntropyOptions& options = {});

// These compare element by element. The two shapes must be equal: they do not broadcast.

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;  ///< Where the parabola turns into a line.
};

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

/// The Huber loss divided by its delta.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});

struct BinaryCrossEntropyOptions {
  Tensor weight = {};  ///< It broadcasts to the losses, and multiplies them.
  Reduction reduction = Reduction::mean;
  Tensor pos_weight = {};  ///< The same for the positive class's term alone.
};

/// Throws if a probability or a target is below 0 or above 1; on CUDA, at the next read. Logarithms are no lower than
/// -100.
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

struct KlDivOptions {
  Reduction reduction = Reduction::mean;  ///< The divergence itself is `batchmean`.
  bool log_target = false;
};

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options = {});

struct CtcLossOptions {
  std::int64_t blank = 0;
  Reduction reduction = Reduction::mean;  ///< The mean first divides each loss by its target's length.
  bool zero_infinity = false;             ///< A target that is too long for its input has the loss 0, not infinity.
};

/// Connectionist temporal classification. `log_probabilities` are [time, batch, classes]. `targets` are [batch,
/// longest], or a vector of them all, end to end. The lengths are [batch], on any device; they and the targets are
/// read on the host. Throws if a target holds the blank.
Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
