#pragma once

#include <cstdint>
#include <optional>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

/// Normalizes each channel of [batch, channels, ...], with `kRank` spatial axes or, for 1, also none: by the batch's
/// statistics in training, and by the running ones in eval mode or when frozen.
template <int kRank>
class BatchNorm : public Hookable {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& options = {});
  Tensor operator()(const Tensor& x);

  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 private:
  Tensor normalize_channels(const Tensor& x);

  BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// Normalizes over the last axes, which have this shape.
class LayerNorm : public Hookable {
 public:
  explicit LayerNorm(const Shape& shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::int64_t size, const LayerNormOptions& options = {}) : LayerNorm(Shape{size}, options) {}
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;
  Tensor& bias;

 private:
  Shape shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps = std::nullopt;  ///< By default the machine epsilon of the type that is computed in.
  bool elementwise_affine = true;
};

class RMSNorm : public Hookable {
 public:
  explicit RMSNorm(const Shape& shape, const RMSNormOptions& options = {});
  explicit RMSNorm(std::int64_t size, const RMSNormOptions& options = {}) : RMSNorm(Shape{size}, options) {}
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public Hookable {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;
  Tensor& bias;

 private:
  std::int64_t groups_;
  double eps_;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  bool affine = false;
};

/// Normalizes each channel of each sample, with any number of spatial axes. It keeps no running statistics.
class InstanceNorm : public Hookable {
 public:
  explicit InstanceNorm(std::int64_t channels, const InstanceNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;
  Tensor& bias;

 private:
  std::int64_t channels_;
  double eps_;
};

using InstanceNorm1d = InstanceNorm;
using InstanceNorm2d = InstanceNorm;
using InstanceNorm3d = InstanceNorm;

}  // namespace spool::nn
#pragma GCC visibility pop
