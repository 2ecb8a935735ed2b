#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "spool/autograd.h"
#include "spool/optim/schedule.h"
#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool::optim {

class UpdateRule;

/// Updates parameters from their gradients. A step is any number of calls of `apply`, ended by `step`.
///
/// Every optimizer's options end in the same three, which prepare the gradient in this order:
/// - `rescale_grad` multiplies it;
/// - `clip_norm` scales all of a step's gradients down together, if their joint Euclidean norm is above it;
/// - `clip_value` clamps each element to plus or minus that.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  ~Optimizer();

  /// Updates a parameter now or, with `clip_norm`, at `step`. Skips one that is frozen or that this optimizer was not
  /// given. Throws if it was already applied to in this step.
  void apply(const Tensor& param, const Tensor& grad);

  /// Ends the step. Throws if none of the parameters got a gradient.
  void step();

  /// Applies each pair, then ends the step.
  void step(Backward pairs);

  /// Reopens a step that an exception interrupted, dropping any gradients that are being held. Updates that were made
  /// stay.
  void cancel_step();

  /// The rate of the step that is open.
  double learning_rate() const { return schedule_(steps_); }
  void set_learning_rate(Schedule schedule) { schedule_ = std::move(schedule); }
  std::int64_t completed_steps() const { return steps_; }

 protected:
  Optimizer(const std::vector<Tensor>& params, Schedule schedule, std::unique_ptr<UpdateRule> rule);

 private:
  struct Entry {
    Tensor param;
    std::vector<Tensor> state = {};
    std::int64_t updates = 0;
    bool applied = false;
    Tensor held_grad = {};
  };

  Entry* accept(const Tensor& param, const Tensor& grad);
  void require_gradients() const;
  void update(Entry& entry, const Tensor& grad, const Tensor& scale, const std::vector<Tensor>& coefficients,
              bool guarded);
  double checked_rate() const;
  std::vector<Tensor> host_coefficients(const Entry& entry) const;
  Tensor held_norm() const;
  Tensor clipping_scale(const Tensor& norm, const Operand& rescale) const;

  /// For LossScaler: a step with the gradients divided by `loss_scale`, unless one is not finite. Returns whether all
  /// were.
  friend class LossScaler;
  Tensor step_unscaled(Backward pairs, const Tensor& loss_scale);

  std::vector<Entry> entries_;
  std::unordered_map<const TensorImpl*, std::size_t> positions_;
  Schedule schedule_;
  std::unique_ptr<UpdateRule> rule_;
  std::int64_t steps_ = 0;
  Tensor skipped_steps_;  ///< Those that a LossScaler left out.
};

struct SGDOptions {
  Schedule lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
};

/// Stochastic gradient descent, as in PyTorch.
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& params, const SGDOptions& options = {});
};

/// Where Adam applies weight decay and epsilon.
enum class AdamForm : std::uint8_t {
  classic,    ///< PyTorch's Adam: the decay is added to the gradient.
  decoupled,  ///< PyTorch's AdamW: `w *= 1 - lr * decay`.
  nnvm,       ///< `w -= lr * sqrt(1 - b2^t) / (1 - b1^t) * (m / (sqrt(v) + eps) + decay * w)`.
};

struct AdamOptions {
  Schedule lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  AdamForm form = AdamForm::classic;
  double rescale_grad = 1;
  std::optional<double> clip_norm = std::nullopt;
  std::optional<double> clip_value = std::nullopt;
};

class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& params, const AdamOptions& options = {});
};

}  // namespace spool::optim
#pragma GCC visibility pop
