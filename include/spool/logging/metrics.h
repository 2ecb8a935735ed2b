#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "spool/compile.h"
#include "spool/data/loader.h"
#include "spool/grad_mode.h"
#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::logging {

/// The mean of a number over many batches and over all ranks. It adds on the tensors' device, so a GPU is not made to
/// wait until the mean is read.
class Mean {
 public:
  /// Adds a tensor of one element, with the weight of its batch, which is usually the number of samples. A value of
  /// weight 0 is ignored, even if it is NaN. Throws for more elements, or a negative weight.
  void update(const Tensor& value, double weight = 1);

  /// NaN if nothing has been added. Every rank must call it.
  double compute() const;

  void reset() { *this = Mean(); }

 private:
  Tensor total_;
  double weight_ = 0;
};

struct AccuracyOptions {
  std::int64_t top_k = 1;  ///< A sample is right if its label is among this many of the highest logits.
};

/// The share of the labels [batch, ...] that the logits [batch, classes, ...] predict, as an f64 tensor of no axes. Of
/// equal logits the first wins. Throws if the shapes do not fit.
Tensor accuracy(const Tensor& logits, const Tensor& labels, const AccuracyOptions& options = {});

/// While it lives, a model is in evaluation mode and no gradients are recorded. Afterwards each of its modules has the
/// mode that it had before.
class Evaluating {
 public:
  [[nodiscard]] explicit Evaluating(nn::Module& model);
  ~Evaluating();
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;

 private:
  NoGrad no_grad_;
  std::vector<std::pair<nn::Module*, bool>> modes_;
};

/// The mean of a metric over a loader's samples, on all ranks, while `Evaluating`. `metric` takes the fields of a
/// batch, and gives its mean over that batch. It runs under `compile`.
template <std::size_t kFields, class Metric>
double evaluate(nn::Module& model, data::Loader<kFields>& loader, Metric metric) {
  const Evaluating scope(model);
  auto compiled = compile([&](const std::array<Tensor, kFields>& batch) { return std::apply(metric, batch); });
  Mean mean;
  for (const auto& batch : loader) {
    // A rank's part of the last batch may be empty.
    if (const std::int64_t samples = batch[0].size(0); samples > 0)
      mean.update(compiled(batch), static_cast<double>(samples));
  }
  return mean.compute();
}

}  // namespace spool::logging
#pragma GCC visibility pop
