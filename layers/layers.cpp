#include "spool/nn/layers.h"

#include "layers/initial_values.h"
#include "spool/grad_mode.h"
#include "spool/ops/indexing.h"
#include "spool/ops/matmul.h"

namespace spool::nn {

using std::int64_t;

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(param("weight", uniform_for_fan({positive("Linear", "out_features", out_features),
                                              positive("Linear", "in_features", in_features)},
                                             in_features))),
      bias(param("bias", options.bias ? uniform_for_fan({out_features}, in_features) : Tensor())) {}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(int64_t count, int64_t features, const EmbeddingOptions& options)
    : weight(
          param("weight", randn({positive("Embedding", "count", count), positive("Embedding", "features", features)}))),
      options_(options) {
  if (!options.padding_idx) return;
  weight[*options.padding_idx].fill_(0);
  options_.padding_idx = (*options.padding_idx + count) % count;
}

Tensor Embedding::operator()(const Tensor& indices) const {
  Tensor rows = embedding(indices, weight);
  if (!options_.padding_idx || !rows.requires_grad()) return rows;
  return where((indices == *options_.padding_idx).unsqueeze(-1), detach(rows), rows);
}

Tensor Dropout::operator()(const Tensor& x) const { return dropout(x, {.p = p_, .training = is_training()}); }
Tensor Dropout2d::operator()(const Tensor& x) const { return channel_dropout(x, {.p = p_, .training = is_training()}); }

PReLU::PReLU(int64_t channels, double initial_slope)
    : weight(param("weight", full({positive("PReLU", "channels", channels)}, initial_slope))) {}

}  // namespace spool::nn
