#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "spool/optim/optimizer.h"
#include "spool/optim/option.h"

// The optimizers, with PyTorch's formulas and defaults. `Optimizer` explains `add_group`, and the last four options
// of each.

#pragma GCC visibility push(default)
namespace spool::optim {

struct SGDOptions {
  Option<Schedule> lr = Default(1e-3);
  Option<double> momentum = Default(0);
  Option<double> dampening = Default(0);
  Option<double> weight_decay = Default(0);
  Option<bool> nesterov = Default(false);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& params, const SGDOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const SGDOptions& options);

 private:
  SGDOptions options_;
};

/// Where Adam applies weight decay and epsilon.
enum class AdamForm : std::uint8_t {
  classic,    ///< PyTorch's Adam: the decay is added to the gradient.
  decoupled,  ///< AdamW: `w *= 1 - lr * decay`.
  nnvm,       ///< `w -= lr * sqrt(1 - b2^t) / (1 - b1^t) * (m / (sqrt(v) + eps) + decay * w)`.
};

struct AdamOptions {
  Option<Schedule> lr = Default(1e-3);
  Option<std::array<double, 2>> betas = Default(std::array{0.9, 0.999});
  Option<double> eps = Default(1e-8);
  Option<double> weight_decay = Default(0);
  Option<bool> amsgrad = Default(false);
  Option<AdamForm> form = Default(AdamForm::classic);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& params, const AdamOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdamOptions& options);

 private:
  AdamOptions options_;
};

struct AdamWOptions {
  Option<Schedule> lr = Default(1e-3);
  Option<std::array<double, 2>> betas = Default(std::array{0.9, 0.999});
  Option<double> eps = Default(1e-8);
  Option<double> weight_decay = Default(1e-2);
  Option<bool> amsgrad = Default(false);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& params, const AdamWOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdamWOptions& options);

 private:
  AdamWOptions options_;
};

struct SparseAdamOptions {
  Option<Schedule> lr = Default(1e-3);
  Option<std::array<double, 2>> betas = Default(std::array{0.9, 0.999});
  Option<double> eps = Default(1e-8);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

/// A lazy Adam: a row of a parameter whose gradient is all zeros keeps its values and its moments. For an embedding
/// with `sparse`, it does not even visit such rows. It updates at the end of a step, and adds up the gradients that a
/// parameter gets within one.
class SparseAdam : public Optimizer {
 public:
  explicit SparseAdam(const std::vector<Tensor>& params, const SparseAdamOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const SparseAdamOptions& options);

 private:
  SparseAdamOptions options_;
};

struct RMSPropOptions {
  Option<Schedule> lr = Default(1e-2);
  Option<double> alpha = Default(0.99);
  Option<double> eps = Default(1e-8);
  Option<double> weight_decay = Default(0);
  Option<double> momentum = Default(0);
  Option<bool> centered = Default(false);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

class RMSProp : public Optimizer {
 public:
  explicit RMSProp(const std::vector<Tensor>& params, const RMSPropOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const RMSPropOptions& options);

 private:
  RMSPropOptions options_;
};

struct AdaGradOptions {
  Option<Schedule> lr = Default(1e-2);
  Option<double> lr_decay = Default(0);
  Option<double> weight_decay = Default(0);
  Option<double> initial_accumulator_value = Default(0);
  Option<double> eps = Default(1e-10);
  Option<double> rescale_grad = Default(1);
  Option<std::optional<double>> clip_norm = Default(std::nullopt);
  Option<std::optional<double>> clip_value = Default(std::nullopt);
  Option<std::int64_t> accumulate = Default(1);
};

class AdaGrad : public Optimizer {
 public:
  explicit AdaGrad(const std::vector<Tensor>& params, const AdaGradOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdaGradOptions& options);

 private:
  AdaGradOptions options_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
