#include "optim/update_rule.h"

#include <utility>

namespace spool::optim {

UpdateRule::UpdateRule(std::string_view name, const Preparation& preparation, int state_count,
                       Coefficients coefficients, const std::function<void(Element&)>& update)
    : name(name), preparation(preparation), state_count(state_count), coefficients(std::move(coefficients)) {
  const auto& [rescale_grad, clip_norm, clip_value] = preparation;
  require_non_negative(name, "clip_norm", clip_norm.value_or(0));
  require_non_negative(name, "clip_value", clip_value.value_or(0));

  ProgramBuilder builder;
  const auto inputs = [&](std::size_t count) {
    std::vector<Value> values(count);
    for (Value& value : values) value = builder.add_input();
    return values;
  };
  Element element{builder.add_input(), inputs(state_count), builder.add_input(), {}};
  const Value scale = builder.add_input();
  element.coefficients = inputs(this->coefficients(1, 1).size());
  if (rescale_grad != 1 || clip_norm) element.grad = element.grad * scale;
  if (clip_value) element.grad = minimum(maximum(element.grad, -*clip_value), *clip_value);
  update(element);
  element.state.insert(element.state.begin(), element.weight);
  program = builder.finish(element.state);
}

}  // namespace spool::optim
