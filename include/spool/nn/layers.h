#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "spool/nn/module.h"
#include "spool/ops/activation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/interpolate.h"
#include "spool/ops/normalization.h"

// Parameters have PyTorch's names, shapes and initial distributions.

#pragma GCC visibility push(default)
namespace spool::nn {

struct LinearOptions {
  bool bias = true;
};

/// [..., in] to [..., out].
class Linear : public Hookable {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;  ///< [out, in].
  Tensor& bias;    ///< [out], or undefined.
};

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = std::nullopt;  ///< A row that starts as zeros and gets no gradient.
  /// For `optim::SparseAdam`, whose step then costs only as much as the rows that were looked up. `backward` yields
  /// those rows in the table's place, which no other optimizer and no loop of your own can apply.
  bool sparse = false;
};

/// Integer indices [...] to rows of a table, [..., features].
class Embedding : public Hookable {
 public:
  Embedding(std::int64_t count, std::int64_t features, const EmbeddingOptions& options = {});
  Tensor operator()(const Tensor& indices) const;

  Tensor& weight;  ///< [count, features].

 private:
  EmbeddingOptions options_;
};

struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  bool sparse = false;  ///< As in `EmbeddingOptions`.
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = std::nullopt;  ///< A row that starts as zeros and is left out of every bag.
};

/// `embedding_bag` with a table of its own: indices [bags, length], or a vector with offsets, to [bags, features].
class EmbeddingBag : public Hookable {
 public:
  EmbeddingBag(std::int64_t count, std::int64_t features, const EmbeddingBagOptions& options = {});
  Tensor operator()(const Tensor& indices, const Tensor& offsets = {}, const Tensor& per_sample_weights = {}) const;

  Tensor& weight;  ///< [count, features].

 private:
  EmbeddingBagOptions options_;
};

/// `dropout` in training mode, and nothing in eval mode.
class Dropout : public Hookable {
 public:
  explicit Dropout(double p = 0.5) : p_(p) { constructed_from<Dropout>(p); }
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// The same for `channel_dropout`.
class Dropout2d : public Hookable {
 public:
  explicit Dropout2d(double p = 0.5) : p_(p) { constructed_from<Dropout2d>(p); }
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

class PReLU : public Hookable {
 public:
  explicit PReLU(std::int64_t channels = 1, double initial_slope = 0.25);
  Tensor operator()(const Tensor& x) const;

  Tensor& weight;
};

/// A layer without parameters, which calls a function with a setting of its own.
template <class Setting, auto kFunction>
class WithSetting : public Hookable {
 public:
  explicit WithSetting(Setting setting) : setting_(setting) { constructed_from<WithSetting>(setting); }
  Tensor operator()(const Tensor& x) const {
    return with_hooks(x, [this](const Tensor& input) { return kFunction(input, setting_); });
  }

 private:
  Setting setting_;
};

struct LeakyReLU : WithSetting<double, leaky_relu> {
  explicit LeakyReLU(double negative_slope = 0.01) : WithSetting(negative_slope) {
    constructed_from<LeakyReLU>(negative_slope);
  }
};

struct ELU : WithSetting<double, elu> {
  explicit ELU(double alpha = 1) : WithSetting(alpha) { constructed_from<ELU>(alpha); }
};

struct Softplus : WithSetting<double, softplus> {
  explicit Softplus(double beta = 1) : WithSetting(beta) { constructed_from<Softplus>(beta); }
};

struct GELU : WithSetting<GeluForm, gelu> {
  explicit GELU(GeluForm form = GeluForm::exact) : WithSetting(form) { constructed_from<GELU>(form); }
};

struct Softmax : WithSetting<int, softmax> {
  explicit Softmax(int axis) : WithSetting(axis) { constructed_from<Softmax>(axis); }
};

struct LogSoftmax : WithSetting<int, log_softmax> {
  explicit LogSoftmax(int axis) : WithSetting(axis) { constructed_from<LogSoftmax>(axis); }
};

struct Upsample : WithSetting<InterpolateOptions, interpolate> {
  explicit Upsample(const InterpolateOptions& options) : WithSetting(options) { constructed_from<Upsample>(options); }
};

/// A layer without parameters or settings.
template <Tensor (*kFunction)(const Tensor&)>
struct Plain : Hookable {
  Tensor operator()(const Tensor& x) const { return with_hooks(x, kFunction); }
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

struct Identity : Hookable {
  Tensor operator()(const Tensor& x) const { return with_hooks(x, std::identity()); }
};

/// Merges all axes but the first.
struct Flatten : Hookable {
  Tensor operator()(const Tensor& x) const {
    return with_hooks(x, [](const Tensor& input) { return input.flatten(1); });
  }
};

}  // namespace spool::nn
#pragma GCC visibility pop
