#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/tensor.h"
#include "src/base/error.h"
#include "src/ir/program.h"

namespace spool::optim {

/// Most updates are too small to change a 16-bit weight. So such a parameter has one more tensor of state, after its
/// moments: the remainder, which is what rounding has taken from the f32 value that the updates have led to.
constexpr bool has_remainder(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// What makes one optimizer differ from another: the update of a single element. It becomes one program, which
/// prepares the gradient too, so an update is one pass over memory.
class UpdateRule {
 public:
  struct Preparation {
    /// From any optimizer's options.
    template <class Options>
    Preparation(const Options& options)
        : rescale_grad(options.rescale_grad),
          clip_norm(options.clip_norm),
          clip_value(options.clip_value),
          accumulate(options.accumulate) {}

    double rescale_grad;
    std::optional<double> clip_norm;
    std::optional<double> clip_value;
    std::int64_t accumulate;
  };

  /// The values of one element. A rule assigns new ones to the weight and the state.
  struct Element {
    Value weight;
    std::vector<Value> state;
    Value grad;
    std::vector<Value> coefficients;

    Value decayed_grad(double decay) const { return decay == 0 ? grad : grad + decay * weight; }
  };

  /// The numbers that change from update to update, for a learning rate and a parameter's update, counted from 1.
  template <class T>
  using Coefficients = std::function<std::vector<T>(T rate, T update)>;

  /// The names of what a rule keeps for each element.
  using Moments = std::vector<std::string_view>;

  /// What one update works on.
  struct Operands {
    /// The weight, its state, the gradient, its scale, the coefficients and, if it is guarded, whether to proceed.
    std::vector<Tensor> tensors;
    std::size_t written;  ///< How many of them are the weight and its state.
    bool guarded;
    Tensor rows;  ///< If it is defined, the gradient is only for these rows.
  };

  /// The moments start at zero. `coefficients` is generic, since under a loss scaler only the device knows how many
  /// updates there have been. A rule that runs no program has no `update`.
  template <class Generic>
  UpdateRule(std::string_view name, const Preparation& preparation, Moments moments, const Generic& coefficients,
             const std::function<void(Element&)>& update)
      : name(name), preparation(preparation), moments(std::move(moments)), coefficients(coefficients) {
    build(coefficients, update);
  }

  UpdateRule(UpdateRule&&) = default;
  virtual ~UpdateRule() = default;

  /// Updates the weight and its state in place.
  virtual void run(Operands operands);

  /// Whether it takes a gradient for some rows only.
  virtual bool is_lazy() const { return false; }

  /// Computed once for all the parameters that have had as many updates.
  const std::vector<Tensor>& coefficients_for(double rate, double update) {
    if (last_coefficients_.empty() || last_arguments_ != std::pair(rate, update)) {
      last_coefficients_.clear();
      for (const double value : coefficients(rate, update)) last_coefficients_.push_back(Operand(value).tensor());
      last_arguments_ = {rate, update};
    }
    return last_coefficients_;
  }

  /// One of the three programs below, for a 16-bit weight whose remainder follows the moments.
  const Program& with_remainder(const Program& plain, DType dtype);

  std::string_view name;
  Preparation preparation;
  Moments moments;
  /// Those that a group has in a checkpoint of version 1, whose groups inherited no options.
  Moments version1_moments = moments;
  Coefficients<double> coefficients;

  /// Inputs: the weight, the state, the gradient, its scale, the coefficients.
  const Program* program = nullptr;
  const Program* unscaled_program = nullptr;  ///< The same for a scale of 1.
  /// The same with one more input, which if it is 0 leaves everything as it was.
  const Program* guarded_program = nullptr;
  /// A program for each coefficient. Inputs: the learning rate, the update.
  std::vector<const Program*> coefficient_programs;

 private:
  void build(const Coefficients<Value>& symbolic, const std::function<void(Element&)>& update);
  const Program& build_update(const std::function<void(Element&)>& update, bool scales, bool guarded) const;

  std::pair<double, double> last_arguments_;
  std::vector<Tensor> last_coefficients_;
  std::map<std::pair<const Program*, DType>, const Program*> with_remainder_;
};

/// A group's options, with the optimizer's in place of those that it does not name. `fields` are all but the rate and
/// the four that every optimizer has.
template <class Options, class... Fields>
Options inherit(Options group, const Options& whole, Fields... fields) {
  const auto fill = [&](auto... each) { ((group.*each = (group.*each).is_named() ? group.*each : whole.*each), ...); };
  fill(fields..., &Options::rescale_grad, &Options::clip_norm, &Options::clip_value, &Options::accumulate);
  return group;
}

inline void require_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (!(value >= 0)) fail(optimizer, "{} cannot be negative, but is {}", option, value);
}

}  // namespace spool::optim
