#include "spool/logging/metrics.h"

#include "spool/distributed.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/ordering.h"
#include "spool/ops/reduction.h"
#include "src/base/error.h"
#include "src/logging/entries.h"

namespace spool::logging {

void Mean::update(const Tensor& value, double weight) {
  const Tensor scalar = scalar_copy("Mean", value, DType::f64);
  if (!(weight >= 0)) fail("Mean", "the weight must not be negative, but it is {}", weight);
  if (weight == 0) return;
  total_ = total_.defined() ? total_ + scalar.to(total_.device()) * weight : scalar * weight;
  weight_ += weight;
}

double Mean::compute() const { return distributed::mean(total_.defined() ? total_.item<double>() : 0, weight_); }

Tensor accuracy(const Tensor& logits, const Tensor& labels, const AccuracyOptions& options) {
  Shape expected = logits.shape();
  if (logits.dim() >= 2) expected.erase(1);
  if (logits.dim() < 2 || labels.shape() != expected || is_floating(labels.dtype())) {
    fail("accuracy", "logits [batch, classes, ...] need integer labels [batch, ...], but they are {} and {} {}",
         logits.shape(), labels.dtype(), labels.shape());
  }
  if (options.top_k < 1 || options.top_k > logits.size(1))
    fail("accuracy", "top_k must be from 1 to the {} classes, but it is {}", logits.size(1), options.top_k);
  const NoGrad unrecorded;
  const Tensor is_right = options.top_k == 1 ? argmax(logits, 1) == labels
                                             : any(topk(logits, options.top_k, 1).indices == labels.unsqueeze(1), 1);
  return sum(is_right).to(DType::f64) / labels.numel();
}

Evaluating::Evaluating(nn::Module& model) {
  for (nn::Module* module : model.modules()) modes_.emplace_back(module, module->is_training());
  model.eval();
}

// A module comes before those below it, which so get the last word.
Evaluating::~Evaluating() {
  for (const auto& [module, is_training] : modes_) module->train(is_training);
}

}  // namespace spool::logging
