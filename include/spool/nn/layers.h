#pragma once

#include <cstdint>
#include <optional>

#include "spool/nn/module.h"
#include "spool/ops/activation.h"
#include "spool/ops/interpolate.h"
#include "spool/ops/normalization.h"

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

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = std::nullopt;  ///< A row that starts as zeros and gets no gradient.
};

/// Integer indices [...] to rows of a table, [..., features].
class Embedding : public Module {
 public:
  Embedding(std::int64_t count, std::int64_t features, const EmbeddingOptions& options = {});
  Tensor operator()(const Tensor& indices) const;

  Tensor& weight;  ///< [count, features].

 private:
  EmbeddingOptions options_;
};

/// `dropout` in training mode, and nothing in eval mode.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// The same for `channel_dropout`.
class Dropout2d : public Module {
 public:
  explicit Dropout2d(double p = 0.5) : p_(p) {}
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

class PReLU : public Module {
 public:
  explicit PReLU(std::int64_t channels = 1, double initial_slope = 0.25);
  Tensor operator()(const Tensor& x) const { return prelu(x, weight); }

  Tensor& weight;
};

/// A layer without parameters, which calls a function with a setting of its own.
template <class Setting, auto kFunction>
class WithSetting : public Module {
 public:
  explicit WithSetting(Setting setting) : setting_(setting) {}
  Tensor operator()(const Tensor& x) const { return kFunction(x, setting_); }

 private:
  Setting setting_;
};

struct LeakyReLU : WithSetting<double, leaky_relu> {
  explicit LeakyReLU(double negative_slope = 0.01) : WithSetting(negative_slope) {}
};

struct ELU : WithSetting<double, elu> {
  explicit ELU(double alpha = 1) : WithSetting(alpha) {}
};

struct Softplus : WithSetting<double, softplus> {
  explicit Softplus(double beta = 1) : WithSetting(beta) {}
};

struct GELU : WithSetting<GeluForm, gelu> {
  explicit GELU(GeluForm form = GeluForm::exact) : WithSetting(form) {}
};

struct Softmax : WithSetting<int, softmax> {
  using WithSetting::WithSetting;
};

struct LogSoftmax : WithSetting<int, log_softmax> {
  using WithSetting::WithSetting;
};

struct Upsample : WithSetting<InterpolateOptions, interpolate> {
  using WithSetting::WithSetting;
};

/// A layer without parameters or settings.
template <Tensor (*kFunction)(const Tensor&)>
struct Plain : Module {
  Tensor operator()(const Tensor& x) const { return kFunction(x); }
};

struct ReLU : Plain<relu> {};
struct ReLU6 : Plain<relu6> {};
struct SELU : Plain<selu> {};
struct SiLU : Plain<silu> {};
struct Mish : Plain<mish> {};
struct Tanh : Plain<tanh> {};
struct Sigmoid : Plain<sigmoid> {};
struct Hardswish : Plain<hardswish> {};
struct Hardsigmoid : Plain<hardsigmoid> {};

struct Identity : Module {
  Tensor operator()(const Tensor& x) const { return x; }
};

/// Merges all axes but the first.
struct Flatten : Module {
  Tensor operator()(const Tensor& x) const { return x.flatten(1); }
};

}  // namespace spool::nn
#pragma GCC visibility pop
