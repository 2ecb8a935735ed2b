#include "spool/optim/lbfgs.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "optim/algorithms/line_search.h"
#include "spool/autograd.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"
#include "src/state/state_match.h"

// The parameters count as one vector, in f32 or f64.

namespace spool::optim {
namespace {

constexpr std::string_view kName = "LBFGS";
constexpr double kLeastCurvature = 1e-10;

Tensor dot(const Tensor& a, const Tensor& b) { return sum_of_products(a, b, 0); }
double largest(const Tensor& vector) { return max(abs(vector)).item<double>(); }

Tensor as_vector(const Tensors& tensors) {
  Tensors parts;
  for (const Tensor& each : tensors) parts.push_back(at_least_f32(detach(each)).flatten());
  return cat(parts);
}

void assign(const Tensors& params, const Tensor& vector) {
  for (int64_t start = 0; const Tensor& param : params) {
    if (param.requires_grad()) param.copy_(vector.slice(0, start, start + param.numel()).reshape(param.shape()));
    start += param.numel();
  }
}

/// The loss, with its gradient as a vector.
std::pair<Tensor, Tensor> differentiate(const std::function<Tensor()>& function, const Tensors& params) {
  const GradMode recording(true);
  const Tensor loss = function();
  if (loss.numel() != 1) fail(kName, "the loss must have one element, but has shape {}", loss.shape());
  Tensors trained = params;
  std::erase_if(trained, [](const Tensor& param) { return !param.requires_grad(); });
  const Tensors found = gradients({loss}, trained);
  Tensors grads;
  for (auto next = found.begin(); const Tensor& param : params)
    grads.push_back(param.requires_grad() ? *next++ : zeros_like(param));
  return {detach(loss), as_vector(grads)};
}

/// Moves the parameters along a direction, and counts the evaluations.
struct Line {
  const std::function<Tensor()>& loss;
  const Tensors& params;
  const Tensor& direction;
  int64_t& evaluations;
  Tensor origin = as_vector(params);

  void go_to(double length) const { assign(params, origin + length * direction); }

  LinePoint evaluate(double length) const {
    go_to(length);
    ++evaluations;
    const auto [value, grad] = differentiate(loss, params);
    return {length, value.item<double>(), dot(grad, direction).item<double>(), grad};
  }

  LinePoint search(const LinePoint& start, double length, const LineSearchLimits& limits) const {
    try {
      LinePoint found = search_line(std::bind_front(&Line::evaluate, this), start, length, limits);
      go_to(found.length);
      return found;
    } catch (...) {
      assign(params, origin);
      throw;
    }
  }
};

}  // namespace

LBFGS::LBFGS(const Tensors& params, const LBFGSOptions& options) : options_(options) {
  if (params.empty()) fail(kName, "got no parameters");
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& param : params) {
    if (!param.impl().is_parameter)
      fail(kName, "a tensor of shape {} is not a parameter; make it with parameter()", param.shape());
    if (seen.insert(&param.impl()).second) params_.push_back(param);
  }
  if (!(options.lr >= 0 && options.tolerance_grad >= 0 && options.tolerance_change >= 0))
    fail(kName, "lr, tolerance_grad and tolerance_change cannot be negative");
  if (options.max_iter < 1 || options.max_eval.value_or(1) < 1 || options.history_size < 1)
    fail(kName, "max_iter, max_eval and history_size must be positive");
}

/// Learns from the last move, and applies the estimate of the inverse Hessian by the two-loop recursion.
Tensor LBFGS::direction_for(const Tensor& grad) {
  const auto like_grad = [&](Tensor& state) { state = state.to(grad.device()).to(grad.dtype()); };
  for (Change& each : history_) {
    like_grad(each.move);
    like_grad(each.grad_change);
  }
  if (last_move_.defined()) {
    like_grad(last_move_);
    like_grad(last_grad_);
    const Tensor grad_change = grad - last_grad_;
    const auto curvature = dot(grad_change, last_move_).item<double>();
    if (curvature > kLeastCurvature) history_.push_back({last_move_, grad_change, curvature});
    if (std::ssize(history_) > options_.history_size) history_.pop_front();
    last_move_ = {};
  }
  Tensor direction = -grad;
  if (history_.empty()) return direction;
  const auto add_multiple = [&](const Tensor& vector, const Tensor& factor) {
    direction =
        fuse([](auto total, auto added, auto times) { return total + times * added; }, direction, vector, factor);
  };
  Tensors shares(history_.size());
  for (auto index = std::ssize(history_) - 1; index >= 0; --index) {
    const auto& [move, grad_change, curvature] = history_[index];
    shares[index] = dot(move, direction) / curvature;
    add_multiple(grad_change, -shares[index]);
  }
  direction *= history_.back().curvature / dot(history_.back().grad_change, history_.back().grad_change);
  for (std::size_t index = 0; const auto& [move, grad_change, curvature] : history_)
    add_multiple(move, shares[index++] - dot(grad_change, direction) / curvature);
  return direction;
}

Tensor LBFGS::step(const std::function<Tensor()>& loss) {
  common_device(kName, params_);
  const NoGrad unrecorded;
  const auto [first_loss, first_grad] = differentiate(loss, params_);
  const int64_t most_evaluations = options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4);
  int64_t evaluations = 1;
  LinePoint here{0, first_loss.item<double>(), 0, first_grad};
  for (int64_t iteration = 1; here.grad.numel() > 0 && !(largest(here.grad) <= options_.tolerance_grad); ++iteration) {
    const Tensor direction = direction_for(here.grad);
    const LinePoint start{0, here.loss, dot(here.grad, direction).item<double>(), here.grad};
    if (!std::isfinite(start.slope)) fail(kName, "the gradient is not finite, at a loss of {}", start.loss);
    if (start.slope > -options_.tolerance_change) break;
    // The first direction is the gradient itself, whose length says nothing about how far to go.
    const double length = options_.lr * (iterations_ == 0 ? std::min(1.0, 1 / sum(abs(here.grad)).item<double>()) : 1);
    const Line line{loss, params_, direction, evaluations};
    const bool searches = options_.line_search_fn == LineSearch::strong_wolfe;
    if (searches) {
      here =
          line.search(start, length, {most_evaluations - evaluations, options_.tolerance_change / largest(direction)});
    } else {
      line.go_to(length);
    }
    ++iterations_;
    last_grad_ = start.grad;
    last_move_ = (searches ? here.length : length) * direction;
    if (iteration == options_.max_iter) break;
    if (!searches) here = line.evaluate(length);
    if (evaluations >= most_evaluations || largest(last_move_) <= options_.tolerance_change ||
        std::abs(here.loss - start.loss) < options_.tolerance_change)
      break;
  }
  return first_loss;
}

StateDict LBFGS::state_dict() const {
  StateDict state{{"LBFGS.counts", tensor<int64_t>({iterations_, std::ssize(history_), last_move_.defined()})}};
  if (last_move_.defined())
    state.insert(state.end(), {{"LBFGS.last_move", last_move_}, {"LBFGS.last_grad", last_grad_}});
  for (int number = 0; const Change& each : history_) {
    state.push_back({fmt::format("LBFGS.{}.move", number), each.move});
    state.push_back({fmt::format("LBFGS.{}.grad_change", number++), each.grad_change});
  }
  return state;
}

void LBFGS::load_state_dict(const StateDict& state) {
  const auto stored = std::ranges::find(state, "LBFGS.counts", &NamedTensor::name);
  if (stored == state.end() || stored->tensor.shape() != Shape{3})
    fail(kName, "the stored state is not that of an LBFGS");
  const std::vector<int64_t> counts = stored->tensor.to_vector<int64_t>();
  // An optimizer with as much history says which names and shapes to expect.
  const Tensor like = as_vector(params_);
  LBFGS loaded(params_, options_);
  loaded.iterations_ = counts[0];
  loaded.history_.resize(std::clamp<int64_t>(counts[1], 0, std::ssize(state)), {like, like, 0});
  if (counts[2] != 0) loaded.last_move_ = loaded.last_grad_ = like;
  StateDict expected = loaded.state_dict();
  for (NamedTensor& each : expected) each.tensor = detach(each.tensor);  // Or they would count as tied.

  const Tensors values = match_state(kName, expected, state);
  auto next = values.begin() + 1;
  const auto take = [&] { return next++->to(like.device()).to(like.dtype()).clone(); };
  if (counts[2] != 0) {
    loaded.last_move_ = take();
    loaded.last_grad_ = take();
  }
  for (auto& [move, grad_change, curvature] : loaded.history_) {
    move = take();
    grad_change = take();
    curvature = dot(grad_change, move).item<double>();
  }
  while (std::ssize(loaded.history_) > options_.history_size) loaded.history_.pop_front();
  *this = std::move(loaded);
}

}  // namespace spool::optim
