#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "spool/optim/optimizer.h"

// The optimizers, with PyTorch's formulas and defaults. `Optimizer` explains the last four options of each.

#pragma GCC visibility push(default)
namespace spool::optim {

struct SGDOptions {
  Schedule lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
  std::int64_t accumulate = 1;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& params, const SGDOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const SGDOptions& options);
};

/// Where Adam applies weight decay and epsilon.
enum class AdamForm : std::uint8_t {
  classic,    ///< PyTorch's Adam: the decay is added to the gradient.
  decoupled,  ///< AdamW: `w *= 1 - lr * decay`.
  nnvm,       ///< `w -= lr * sqrt(1 - b2^t) / (1 - b1^t) * (m / (sqrt(v) + eps) + decay * w)`.
};

struct AdamOptions {
  Schedule lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  AdamForm form = AdamForm::classic;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
  std::int64_t accumulate = 1;
};

class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& params, const AdamOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdamOptions& options);
};

struct AdamWOptions {
  Schedule lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
  std::int64_t accumulate = 1;
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& params, const AdamWOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdamWOptions& options);
};

struct RMSPropOptions {
  Schedule lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
  std::int64_t accumulate = 1;
};

class RMSProp : public Optimizer {
 public:
  explicit RMSProp(const std::vector<Tensor>& params, const RMSPropOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const RMSPropOptions& options);
};

struct AdaGradOptions {
  Schedule lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
  std::int64_t accumulate = 1;
};

class AdaGrad : public Optimizer {
 public:
  explicit AdaGrad(const std::vector<Tensor>& params, const AdaGradOptions& options = {});
  void add_group(const std::vector<Tensor>& params, const AdaGradOptions& options);
};

}  // namespace spool::optim
#pragma GCC visibility pop
