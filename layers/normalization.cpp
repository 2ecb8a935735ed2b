#include "spool/nn/normalization.h"

#include <limits>

#include "layers/initial_values.h"
#include "spool/ops/normalization.h"
#include "src/dispatch/node.h"
#include "src/ops/windows.h"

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
      options_(options) {}

template <int kRank>
Tensor BatchNorm<kRank>::operator()(const Tensor& x) {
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
      eps_(options.eps) {}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, shape_, {weight, bias, eps_}); }

RMSNorm::RMSNorm(const Shape& shape, const RMSNormOptions& options)
    : weight(param("weight", filled(options.elementwise_affine, shape, 1))), shape_(shape), eps_(options.eps) {}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const double epsilon =
      x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return rms_norm(x, shape_, {.weight = weight, .eps = eps_.value_or(epsilon)});
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : weight(param("weight", filled(options.affine, {channels}, 1))),
      bias(param("bias", filled(options.affine, {channels}, 0))),
      groups_(positive("GroupNorm", "groups", groups)),
      eps_(options.eps) {
  if (channels % groups != 0) fail("GroupNorm", "{} groups do not divide {} channels", groups, channels);
}

Tensor GroupNorm::operator()(const Tensor& x) const { return group_norm(x, groups_, {weight, bias, eps_}); }

InstanceNorm::InstanceNorm(int64_t channels, const InstanceNormOptions& options)
    : weight(param("weight", filled(options.affine, {channels}, 1))),
      bias(param("bias", filled(options.affine, {channels}, 0))),
      channels_(channels),
      eps_(options.eps) {}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  // An image without its batch axis would pass for a batch of signals.
  if (x.dim() < 2 || x.size(1) != channels_)
    fail("InstanceNorm", "the input must be [batch, {}, ...], but has shape {}", channels_, x.shape());
  return instance_norm(x, {weight, bias, eps_});
}

}  // namespace spool::nn
