#include "spool/nn/layers.h"

#include "layers/initial_values.h"
#include "spool/grad_mode.h"
#include "spool/ops/matmul.h"
#include "src/autograd/sparse_lookup.h"
#include "src/ops/indexing/embedding_bag.h"

namespace spool::nn {
namespace {

using std::int64_t;

Tensor initial_table(std::string_view layer, int64_t count, int64_t features, std::optional<int64_t> padding) {
  Tensor table = randn({positive(layer, "count", count), positive(layer, "features", features)});
  if (padding) table[*padding].fill_(0);
  return table;
}

auto lookup_function(bool sparse) { return sparse ? sparse_embedding : embedding; }

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(param("weight", uniform_for_fan({positive("Linear", "out_features", out_features),
                                              positive("Linear", "in_features", in_features)},
                                             in_features))),
      bias(param("bias", options.bias ? uniform_for_fan({out_features}, in_features) : Tensor())) {
  constructed_from<Linear>(in_features, out_features, options);
}

Tensor Linear::operator()(const Tensor& x) const {
  return with_hooks(x, [this](const Tensor& input) { return linear(input, weight, bias); });
}

Embedding::Embedding(int64_t count, int64_t features, const EmbeddingOptions& options)
    : weight(param("weight", initial_table("Embedding", count, features, options.padding_idx))), options_(options) {
  constructed_from<Embedding>(count, features, options);
  if (options.padding_idx) options_.padding_idx = (*options.padding_idx + count) % count;
}

Tensor Embedding::operator()(const Tensor& indices) const {
  return with_hooks(indices, [this](const Tensor& input) {
    Tensor rows = lookup_function(options_.sparse)(input, weight);
    if (!options_.padding_idx || !rows.requires_grad()) return rows;
    return where((input == *options_.padding_idx).unsqueeze(-1), detach(rows), rows);
  });
}

EmbeddingBag::EmbeddingBag(int64_t count, int64_t features, const EmbeddingBagOptions& options)
    : Hookable(Signature::other),
      weight(param("weight", initial_table("EmbeddingBag", count, features, options.padding_idx))),
      options_(options) {
  constructed_from<EmbeddingBag>(count, features, options);
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets, const Tensor& per_sample_weights) const {
  const BagOptions bags{offsets, options_.mode, per_sample_weights, options_.include_last_offset, options_.padding_idx};
  return with_hooks(indices, [&](const Tensor& input) {
    return embedding_bag(input, weight, bags, lookup_function(options_.sparse));
  });
}

Tensor Dropout::operator()(const Tensor& x) const {
  return with_hooks(x, [this](const Tensor& input) { return dropout(input, p_, is_training()); });
}

Tensor Dropout2d::operator()(const Tensor& x) const {
  return with_hooks(x, [this](const Tensor& input) { return channel_dropout(input, p_, is_training()); });
}

PReLU::PReLU(int64_t channels, double initial_slope)
    : weight(param("weight", full({positive("PReLU", "channels", channels)}, initial_slope))) {
  constructed_from<PReLU>(channels, initial_slope);
}

Tensor PReLU::operator()(const Tensor& x) const {
  return with_hooks(x, [this](const Tensor& input) { return prelu(input, weight); });
}

}  // namespace spool::nn
