#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "spool/autograd.h"
#include "spool/optim/schedule.h"
#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::optim {

class UpdateRule;

/// Updates parameters from their gradients. A step is any number of calls of `apply`, ended by `step`.
///
/// Every optimizer's options end in the same four. With `accumulate` above 1, that many steps make one update, from the
/// mean of their gradients. The others prepare the gradient, in this order:
/// - `rescale_grad` multiplies it;
/// - `clip_norm` scales all of an update's gradients down together, if their joint Euclidean norm is above it;
/// - `clip_value` clamps each element to plus or minus that.
///
/// Every optimizer has `add_group(params, options)`, which gives parameters, new or known, options of their own.
/// `rescale_grad`, `clip_norm` and `accumulate` hold for all groups, so a group leaves them out or repeats them.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  ~Optimizer();

  /// Updates a parameter now or, with `clip_norm` or `accumulate`, later. Skips one that is frozen or that this
  /// optimizer was not given. Throws if it was already applied to in this step.
  void apply(const Tensor& param, const Tensor& grad);

  /// Ends the step. Throws if none of the parameters got a gradient.
  void step();

  /// Applies each pair, then ends the step.
  void step(Backward pairs);

  /// Makes an update from the steps that have accumulated, if there are any, as at the end of an epoch.
  void flush();

  /// Reopens a step that an exception interrupted, dropping any gradients that are being held or have accumulated.
  /// Updates that were made stay.
  void cancel_step();

  /// The rate of the next update. Groups are numbered in the order in which they were added.
  double learning_rate(std::size_t group = 0) const;
  void set_learning_rate(Schedule schedule, std::size_t group = 0);

  /// How many updates have been made, which is what schedules count.
  std::int64_t completed_steps() const { return steps_; }

  std::vector<Tensor> parameters() const;

  /// The counts, moments and accumulated gradients, by the parameters' positions. Options are not part of it.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 protected:
  Optimizer(const std::vector<Tensor>& params, Schedule schedule, std::unique_ptr<UpdateRule> rule);
  void add(const std::vector<Tensor>& params, Schedule schedule, std::unique_ptr<UpdateRule> rule);

 private:
  struct Group {
    Schedule schedule;
    std::unique_ptr<UpdateRule> rule;
  };

  struct Entry {
    Tensor param;
    std::size_t group = 0;
    std::vector<Tensor> state = {};
    std::int64_t updates = 0;
    bool applied = false;
    Tensor held_grad = {};
  };

  /// The first group's, which has the settings of the whole.
  const UpdateRule& rule() const { return *groups_[0].rule; }

  Entry* accept(const Tensor& param, const Tensor& grad);
  void hold(Entry& entry, const Tensor& grad);
  bool end_batch();
  void end_update();
  void update(Entry& entry, const Tensor& grad, const Tensor& scale, const std::vector<Tensor>& coefficients,
              bool guarded);
  std::vector<Tensor> host_coefficients(const Entry& entry) const;
  Tensor held_norm() const;
  Tensor clipping_scale(const Tensor& norm, const Operand& rescale) const;
  Tensor update_unscaled();

  /// For LossScaler: a step with the gradients divided by `loss_scale`, unless one is not finite. Returns whether all
  /// were, or nothing if they only accumulate.
  friend class LossScaler;
  Tensor step_unscaled(Backward pairs, const Tensor& loss_scale);

  std::vector<Group> groups_;
  std::vector<Entry> entries_;
  std::unordered_map<const TensorImpl*, std::size_t> positions_;
  std::int64_t steps_ = 0;
  std::int64_t held_batches_ = 0;
  Tensor held_scale_;     ///< What a LossScaler has multiplied the held gradients by.
  Tensor skipped_steps_;  ///< Those that a LossScaler left out.
};

}  // namespace spool::optim
#pragma GCC visibility pop
