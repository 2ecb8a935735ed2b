#include "spool/nn/normalization.h"

#include <limits>

#include "layers/initial_values.h"
#include "spool/ops/normalization.h"
#include "src/dispatch/node.h"
#include "src/ops/spatial/windows.h"

namespace spool::nn {
namespace {

Tensor filled(bool wanted, const Shape& shape, double value) {
  for (const int64_t size : shape) positive("normalization", "a size", size);
  return wanted ? full(shape, value) : Tensor();
}

}  // namespace

template <int kRank>
BatchNorm<kRank>::BatchNorm(int64_t channels, const BatchNormOptions& options)
    : weight(param("weight", filled(options.affine, {channels}, 1))),
      bias(param("bias", filled(options.affine, {channels}, 0))),
      running_mean(buffer("running_mean", filled(options.track_running_stats, {channels}, 0))),
      running_var(buffer("running_var", filled(options.track_running_stats, {channels}, 1))),
      num_batches_tracked(buffer("num_batches_tracked", options.track_running_stats ? full({}, 0) : Tensor())),
      options_(options) {
  constructed_from<BatchNorm>(channels, options);
}

template <int kRank>
Tensor BatchNorm<kRank>::operator()(const Tensor& x) {
  return with_hooks(x, [&](const Tensor& input) { return normalize_channels(input); });
}

template <int kRank>
Tensor BatchNorm<kRank>::normalize_channels(const Tensor& x) {
  if (kRank > 1 || x.dim() != 2)
    require_spatial_axes(std::array{"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"}[kRank - 1], x, kRank);
  const bool tracks = options_.track_running_stats;
  const bool from_batch = !tracks || (is_training() && !is_frozen());
  Tensor result = batch_norm(x, running_mean, running_var, {weight, bias, from_batch, options_.momentum, options_.eps});
  if (tracks && from_batch && !dispatch_context().is_recomputing) num_batches_tracked += 1;
  return result;
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

LayerNorm::LayerNorm(const Shape& shape, const LayerNormOptions& options)
    : weight(param("weight", filled(options.elementwise_affine, shape, 1))),
      bias(param("bias", filled(options.elementwise_affine && options.bias, shape, 0))),
      shape_(shape),
      eps_(options.eps) {
  constructed_from<LayerNorm>(shape, options);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) { return layer_norm(input, shape_, {weight, bias, eps_}); });
}

RMSNorm::RMSNorm(const Shape& shape, const RMSNormOptions& options)
    : weight(param("weight", filled(options.elementwise_affine, shape, 1))), shape_(shape), eps_(options.eps) {
  constructed_from<RMSNorm>(shape, options);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) {
    const double epsilon =
        input.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    return rms_norm(input, shape_, {.weight = weight, .eps = eps_.value_or(epsilon)});
  });
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : weight(param("weight", filled(options.affine, {channels}, 1))),
      bias(param("bias", filled(options.affine, {channels}, 0))),
      groups_(positive("GroupNorm", "groups", groups)),
      eps_(options.eps) {
  if (channels % groups != 0) fail("GroupNorm", "{} groups do not divide {} channels", groups, channels);
  constructed_from<GroupNorm>(groups, channels, options);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) { return group_norm(input, groups_, {weight, bias, eps_}); });
}

InstanceNorm::InstanceNorm(int64_t channels, const InstanceNormOptions& options)
    : weight(param("weight", filled(options.affine, {channels}, 1))),
      bias(param("bias", filled(options.affine, {channels}, 0))),
      channels_(channels),
      eps_(options.eps) {
  constructed_from<InstanceNorm>(channels, options);
}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  return with_hooks(x, [&](const Tensor& input) {
    // An image without its batch axis would pass for a batch of signals.
    if (input.dim() < 2 || input.size(1) != channels_)
      fail("InstanceNorm", "the input must be [batch, {}, ...], but has shape {}", channels_, input.shape());
    return instance_norm(input, {weight, bias, eps_});
  });
}

}  // namespace spool::nn
