#include "optim/update_rule.h"

#include "src/ops/elementwise/pointwise.h"

namespace spool::optim {

void UpdateRule::build(const Coefficients<Value>& symbolic, const std::function<void(Element&)>& update) {
  require_non_negative(name, "clip_norm", preparation.clip_norm.value_or(0));
  require_non_negative(name, "clip_value", preparation.clip_value.value_or(0));
  if (preparation.accumulate < 1) fail(name, "accumulate must be positive, but is {}", preparation.accumulate);
  for (std::size_t index = 0; index < coefficients(1, 1).size(); ++index) {
    ProgramBuilder builder;
    const Value rate = builder.add_input();
    const Value count = builder.add_input();
    coefficient_programs.push_back(&Program::intern(builder.finish(std::array{symbolic(rate, count)[index]})));
  }
  if (!update) return;
  unscaled_program = &build_update(update, false, false);
  program = &build_update(update, true, false);
  guarded_program = &build_update(update, true, true);
}

void UpdateRule::run(Operands operands) {
  const DType dtype = operands.tensors[0].dtype();
  const std::optional<Number>& scale = operands.tensors[operands.written + 1].impl().literal;
  const Program* unguarded = scale && scale->as<double>() == 1 ? unscaled_program : program;
  const Program& chosen = operands.guarded ? *guarded_program : *unguarded;
  update_in_place(has_remainder(dtype) ? with_remainder(chosen, dtype) : chosen, operands.tensors);
}

const Program& UpdateRule::build_update(const std::function<void(Element&)>& update, bool scales, bool guarded) const {
  ProgramBuilder builder;
  const auto inputs = [&](std::size_t count) {
    std::vector<Value> values(count);
    for (Value& value : values) value = builder.add_input();
    return values;
  };
  const std::vector<Value> old = inputs(1 + moments.size());
  Element element{old[0], {old.begin() + 1, old.end()}, builder.add_input(), {}};
  const Value scale = builder.add_input();
  element.coefficients = inputs(coefficient_programs.size());

  const std::optional<double>& clip_value = preparation.clip_value;
  if (scales) element.grad = element.grad * scale;
  if (clip_value) element.grad = minimum(maximum(element.grad, -*clip_value), *clip_value);
  update(element);

  std::vector<Value> results{element.weight};
  results.insert(results.end(), element.state.begin(), element.state.end());
  if (guarded) {
    const Value proceed = builder.add_input();
    for (std::size_t index = 0; index < results.size(); ++index)
      results[index] = where(proceed, results[index], old[index]);
  }
  return Program::intern(builder.finish(results));
}

const Program& UpdateRule::with_remainder(const Program& plain, DType dtype) {
  const Program*& known = with_remainder_[{&plain, dtype}];
  if (known != nullptr) return *known;
  const auto rounded = [&](Value value) {
    return ProgramBuilder::append(dtype == DType::f16 ? Formula::round_to_f16 : Formula::round_to_bf16, {value});
  };
  ProgramBuilder builder;
  std::vector<Value> inputs(plain.inputs.size() + 1);
  for (Value& input : inputs) input = builder.add_input();
  const auto remainder = inputs.begin() + 1 + std::ssize(moments);
  const Value exact = inputs[0] + *remainder;
  inputs.erase(remainder);
  // A remainder that does not round away belongs to a weight that has been overwritten since.
  inputs[0] = where(rounded(exact) == inputs[0], exact, inputs[0]);

  SmallVector<Value> results = builder.call(plain, inputs);
  const Value weight = rounded(results[0]);
  results.push_back(results[0] - weight);
  results[0] = weight;
  known = &Program::intern(builder.finish(results));
  return *known;
}

}  // namespace spool::optim
