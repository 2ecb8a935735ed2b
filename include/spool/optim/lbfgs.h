#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::optim {

enum class LineSearch : std::uint8_t { none, strong_wolfe };

struct LBFGSOptions {
  double lr = 1;
  std::int64_t max_iter = 20;                           ///< For each step.
  std::optional<std::int64_t> max_eval = std::nullopt;  ///< For each step; by default `max_iter * 5 / 4`.
  double tolerance_grad = 1e-7;                         ///< A step ends once no element of the gradient is larger.
  double tolerance_change = 1e-9;                       ///< Or once the loss or the parameters change by less.
  std::int64_t history_size = 100;
  LineSearch line_search_fn = LineSearch::none;
};

/// The quasi-Newton method of limited memory, for losses without noise. It keeps `2 * history_size` copies of the
/// parameters, which must be on one device. Those that are frozen stay as they are.
class LBFGS {
 public:
  /// Throws if an option is out of range, or if a tensor is not a parameter.
  explicit LBFGS(const std::vector<Tensor>& params, const LBFGSOptions& options = {});

  /// Makes up to `max_iter` iterations, which call `loss` and differentiate its result. Returns the first loss. If
  /// `loss` throws during a line search, the parameters are as they were before that.
  Tensor step(const std::function<Tensor()>& loss);

  StateDict state_dict() const;
  /// If the state does not fit, throws and changes nothing.
  void load_state_dict(const StateDict& state);

 private:
  /// What an iteration did to the parameters and to their gradient, as vectors.
  struct Change {
    Tensor move;
    Tensor grad_change;
    double curvature;  ///< Their dot product.
  };

  Tensor direction_for(const Tensor& grad);

  std::vector<Tensor> params_;
  LBFGSOptions options_;
  std::int64_t iterations_ = 0;
  Tensor last_move_;
  Tensor last_grad_;
  std::deque<Change> history_;
};

}  // namespace spool::optim
#pragma GCC visibility pop
