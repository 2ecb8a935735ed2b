#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "src/core/error.h"
#include "src/core/program.h"

namespace spool::optim {

/// What makes one optimizer differ from another: the update of a single element. It becomes one program, which
/// prepares the gradient too, so an update is one pass over memory.
class UpdateRule {
 public:
  struct Preparation {
    double rescale_grad;
    std::optional<double> clip_norm;
    std::optional<double> clip_value;
  };

  /// The values of one element. A rule assigns new ones to the weight and the state.
  struct Element {
    Value weight;
    std::vector<Value> state;
    Value grad;
    std::vector<Value> coefficients;
  };

  /// The numbers that change from update to update, for a learning rate and a parameter's update, counted from 1.
  using Coefficients = std::function<std::vector<double>(double rate, std::int64_t update)>;

  /// The state starts at zero.
  UpdateRule(std::string_view name, const Preparation& preparation, int state_count, Coefficients coefficients,
             const std::function<void(Element&)>& update);

  std::string_view name;
  Preparation preparation;
  int state_count;
  Coefficients coefficients;
  Program program;  ///< Inputs: the weight, the state, the gradient, its scale, the coefficients.
};

inline void require_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (!(value >= 0)) fail(optimizer, "{} cannot be negative, but is {}", option, value);
}

}  // namespace spool::optim
