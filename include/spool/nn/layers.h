#pragma once

#include <cstdint>

#include "spool/nn/module.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/image.h"

// Parameters have PyTorch's names, shapes and initial distributions.

#pragma GCC visibility push(default)
namespace spool::nn {

struct LinearOptions {
  bool bias = true;
};

/// [..., in] to [..., out].
class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;  ///< [out, in].
  Tensor& bias;    ///< [out], or undefined.
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// [batch, in, height, width] to [batch, out, height', width'].
class Conv2d : public Module {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel, const Conv2dOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;  ///< [out, in / groups, kernel height, kernel width].
  Tensor& bias;    ///< [out], or undefined.

 private:
  Conv2dOptions options_;
};

struct BatchNorm2dOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

/// Normalizes each channel of [batch, channels, height, width]: by the batch's statistics in training, and by the
/// running ones in eval mode or when frozen.
class BatchNorm2d : public Module {
 public:
  explicit BatchNorm2d(std::int64_t channels, const BatchNorm2dOptions& options = {});
  Tensor operator()(const Tensor& x);

  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 private:
  BatchNorm2dOptions options_;
};

/// Integer indices [...] to rows of a table, [..., features].
class Embedding : public Module {
 public:
  Embedding(std::int64_t count, std::int64_t features);
  Tensor operator()(const Tensor& indices) const;

  Tensor& weight;  ///< [count, features].
};

/// `dropout` in training mode, and nothing in eval mode.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2d kernel, const MaxPool2dOptions& options = {}) : kernel_(kernel), options_(options) {}
  Tensor operator()(const Tensor& x) const { return max_pool2d(x, kernel_, options_); }

 private:
  Size2d kernel_;
  MaxPool2dOptions options_;
};

class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2d kernel, const AvgPool2dOptions& options = {}) : kernel_(kernel), options_(options) {}
  Tensor operator()(const Tensor& x) const { return avg_pool2d(x, kernel_, options_); }

 private:
  Size2d kernel_;
  AvgPool2dOptions options_;
};

class AdaptiveAvgPool2d : public Module {
 public:
  explicit AdaptiveAvgPool2d(Size2d size) : size_(size) {}
  Tensor operator()(const Tensor& x) const { return adaptive_avg_pool2d(x, size_); }

 private:
  Size2d size_;
};

struct ReLU : Module {
  Tensor operator()(const Tensor& x) const { return relu(x); }
};

/// Merges all axes but the first.
struct Flatten : Module {
  Tensor operator()(const Tensor& x) const { return x.flatten(1); }
};

}  // namespace spool::nn
#pragma GCC visibility pop
