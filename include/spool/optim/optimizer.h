#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "spool/autograd.h"
#include "spool/optim/option.h"
#include "spool/optim/schedule.h"
#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::optim {

class Rates;
class UpdateRule;

/// Turns the pairs of a backward pass into those that an optimizer is to get, as `DataParallel` does.
using GradientExchange = std::function<std::vector<ParamGrad>(Backward)>;

/// Updates parameters from their gradients. A step is any number of calls of `apply`, ended by `step`.
///
/// Every optimizer's options end in the same four. With `accumulate` above 1, that many steps make one update, from the
/// mean of their gradients. The others prepare the gradient, in this order:
/// - `rescale_grad` multiplies it;
/// - `clip_norm` scales all of an update's gradients down together, if their joint Euclidean norm is above it;
/// - `clip_value` clamps each element to plus or minus that.
///
/// Every optimizer has `add_group(params, options)`, which gives parameters, new or known, options of their own. What
/// it does not name is as in the constructor's options; without `lr`, the group has the learning rate of group 0, also
/// after `set_learning_rate`. A known parameter keeps its moments. `rescale_grad`, `clip_norm` and `accumulate` hold
/// for all groups, so a group leaves them out or repeats them.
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

  /// Applies each pair, then ends the step. If that fails halfway, as when memory runs out, the step is cancelled.
  void step(Backward pairs);
  void step(std::span<const ParamGrad> pairs);

  /// Makes an update from the steps that have accumulated, if there are any, as at the end of an epoch. Throws if
  /// they are followed by a step that is still open.
  void flush();

  /// Reopens a step that an exception interrupted, dropping any gradients that are being held or have accumulated.
  /// Updates that were made stay.
  void cancel_step();

  /// The learning rate of the next update. Groups are numbered in the order in which they were added.
  double learning_rate(std::size_t group = 0) const;
  void set_learning_rate(Schedule schedule, std::size_t group = 0);

  /// How many updates have been made, which is what schedules count.
  std::int64_t completed_steps() const { return steps_; }

  /// The joint Euclidean norm of the last update's gradients, after `rescale_grad` and before clipping, as a tensor
  /// without axes. Throws unless that update had a `clip_norm`, which may be infinite, or a `LossScaler`.
  Tensor grad_norm() const;

  std::vector<Tensor> parameters() const;

  /// The counts, moments and accumulated gradients, by the parameters' positions, and what has become of the learning
  /// rates since they were given. Options are not part of it.
  StateDict state_dict() const;

  /// Brings back a learning rate from `set_learning_rate` too, unless this optimizer was given another `lr` than the
  /// one that was saved. A lambda or a `Plateau` that was set so must be set again first. If the state does not fit or
  /// a rate cannot come back, throws and changes nothing.
  void load_state_dict(const StateDict& state);

  /// For Spool's own use.
  void load_revocably(const StateDict& state, spool::detail::Undo& undo);

 protected:
  Optimizer(const std::vector<Tensor>& params, const Schedule& schedule, std::unique_ptr<UpdateRule> rule);
  void add(const std::vector<Tensor>& params, const Option<Schedule>& schedule, std::unique_ptr<UpdateRule> rule,
           std::vector<std::string_view> version1_moments);

 private:
  struct Entry {
    Tensor param;
    std::size_t group = 0;
    std::vector<Tensor> state = {};
    std::int64_t updates = 0;
    /// How many of those a LossScaler left out, which only the device knows. Entries with one history share it.
    Tensor skipped = {};
    bool applied = false;
    Tensor held_grad = {};
    Tensor held_rows = {};  ///< If it is defined, the held gradient is only for these rows of the parameter.

    std::int64_t updates_made() const { return updates - (skipped.defined() ? skipped.item<std::int64_t>() : 0); }
  };

  /// Tells whether the optimizer that it is part of still exists. It does not follow a move.
  struct Lifetime {
    Lifetime() = default;
    Lifetime(Lifetime&& /*other*/) noexcept {}
    Lifetime& operator=(Lifetime&& /*other*/) noexcept { return token = nullptr, *this; }

    std::shared_ptr<char> token;
  };

  /// The first group's, which has the settings of the whole.
  const UpdateRule& rule() const { return *rules_[0]; }

  void add_rule(const std::vector<Tensor>& params, const Schedule* schedule, std::unique_ptr<UpdateRule> rule);
  void move_to_last_group(Entry& entry);
  void prepare_for_failure();
  Entry* accept(const Tensor& param, const Tensor& grad);
  void hold(Entry& entry, const Tensor& param, const Tensor& grad);
  static Tensor whole_held_grad(const Entry& entry);
  bool end_batch();
  void update_from_held();
  void end_update();
  void update(Entry& entry, const Tensor& grad, const Tensor& scale, const std::vector<Tensor>& coefficients,
              bool guarded);
  const std::vector<Tensor>& host_coefficients(Entry& entry) const;
  Tensor held_norm() const;
  Tensor clipping_scale(const Tensor& norm, const Operand& rescale);
  std::vector<Tensor> skip_counters(Device device);
  Tensor update_unscaled();

  StateDict state_without_rates() const;
  StateDict from_version1(StateDict state) const;

  /// For LossScaler: a step on `loss` times `loss_scale`, with the gradients divided by that again, unless one is not
  /// finite. Returns whether all were, or nothing if they only accumulate.
  friend class LossScaler;
  Tensor step_scaled(const Tensor& loss, const Tensor& loss_scale, const GradientExchange& exchange);

  std::vector<std::unique_ptr<UpdateRule>> rules_;  ///< One for each group.
  std::unique_ptr<Rates> rates_;
  std::vector<Entry> entries_;
  std::unordered_map<const TensorImpl*, std::size_t> positions_;
  std::int64_t steps_ = 0;
  std::int64_t held_batches_ = 0;
  Tensor held_scale_;     ///< What a LossScaler has multiplied the held gradients by.
  bool is_open_ = false;  ///< Whether the current step has had a gradient.
  Tensor last_norm_;      ///< Before it is multiplied by `last_rescale_`, which is done only for a reader.
  Tensor last_rescale_;
  Lifetime lifetime_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
