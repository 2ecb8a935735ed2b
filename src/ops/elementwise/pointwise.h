#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spool/grad_mode.h"
#include "spool/ops/elementwise.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/dispatch/op.h"

// Ops that are pointwise programs.

namespace spool {

/// PyTorch's promotion: tensors with axes decide the dtype, then tensors without, then scalars; a lower group counts
/// only if it is of a wider kind (boolean, integer, floating).
DType promoted_dtype(std::span<const Tensor> inputs);

/// An op that applies one formula, or a short program.
struct ElementwiseOp : Op {
  enum class Result : std::uint8_t { promoted, floating, boolean, integral };
  using Rule = Tensor (*)(const Tensor& grad, const Saved& saved);

  struct Definition {
    std::string_view name;
    Formula formula = {};
    const Program& (*program)() = nullptr;  ///< In place of the formula.
    Result result = Result::promoted;
    Saves saves = {};
    std::array<Rule, 3> gradients = {};  ///< One for each input.
  };

  explicit constexpr ElementwiseOp(const Definition& definition)
      : Op{.name = definition.name,
           .shape = shape_rule,
           .kernel = kernel_rule,
           .saves = definition.saves,
           .gradient = definition.result == Result::boolean ? nullptr : gradient_rule,
           .is_pointwise = true,
           .checks_values = checks_rule},
        definition(definition) {}

  Definition definition;

 private:
  static Tensors shape_rule(const Call& call);
  static void kernel_rule(const Launch& launch);
  static Tensors gradient_rule(const Saved& saved);
  static bool checks_rule(const Call& call);

  static const Program& program_for(const Op& op);
};

/// Runs a program with one output, which has `dtype`, or else the inputs' promoted dtype. It passes no gradient.
Tensor run_program(const Program& program, std::initializer_list<Tensor> inputs,
                   std::optional<DType> dtype = std::nullopt);

/// Runs a program whose outputs overwrite its first inputs, all of one shape. It passes no gradient.
void update_in_place(const Program& program, std::span<const Tensor> inputs);

/// Replaces each scalar among the tensors by a tensor without axes.
void materialize_literals(std::span<Tensor> tensors);

/// A 16-bit real as f32, for values that a later op must see unrounded. Anything else is returned as it is.
Tensor at_least_f32(const Tensor& x);

/// `fuse`, with a result of another dtype than the operands promote to, if one is given.
template <class Function, class... Operands>
Tensor fuse_to(std::optional<DType> dtype, Function function, const Operands&... operands) {
  std::array inputs{Operand(operands).tensor()...};
  if (needs_history(inputs)) {
    // The kernel rounds only its result, and so must the ops.
    dtype = dtype.value_or(promoted_dtype(inputs));
    for (Tensor& input : inputs) input = at_least_f32(input);
  } else if (ExportMode::active() == nullptr) {
    const Program& program = program_of<sizeof...(Operands)>(function);
    return std::apply([&](const auto&... tensors) { return run_program(program, {tensors...}, dtype); }, inputs);
  }
  materialize_literals(inputs);
  const Tensor result = std::apply(function, inputs);
  return result.to(dtype.value_or(result.dtype()));
}

/// Calls a generic lambda without captures on tensors and scalars. It runs as one kernel, unless someone needs to see
/// its ops: the tape, for a gradient, or an exporter.
template <class Function, class... Operands>
Tensor fuse(Function function, const Operands&... operands) {
  return fuse_to(std::nullopt, function, operands...);
}

/// An ElementwiseOp from generic lambdas without captures: a function of up to three operands, and its derivative for
/// each of the leading ones. Each runs as one kernel.
///
/// Where a function is flat, its gradient must be 0 even if the incoming one is infinite or NaN, which no product
/// gives. Such a derivative takes the incoming gradient before the operands, and returns the outgoing one.
template <class Function, class... Derivatives>
class FunctionOp : public ElementwiseOp {
 public:
  constexpr FunctionOp(std::string_view name, Function function, Derivatives... derivatives)
      : FunctionOp(name, Result::floating, function, derivatives...) {}

  constexpr FunctionOp(std::string_view name, Result result, Function /*function*/, Derivatives... /*derivatives*/)
      : ElementwiseOp({.name = name,
                       .program = []() -> const Program& { return program_of<kArity>(Function()); },
                       .result = result,
                       .saves = sizeof...(Derivatives) > 0 ? kSavesInputs : Saves(),
                       .gradients = {chain<Derivatives>...}}) {}

  template <class... Operands>
  Tensor operator()(const Operands&... operands) const {
    const ExportMode* exporter = ExportMode::active();
    if (exporter != nullptr && !exporter->takes_whole(name)) return fuse(Function(), operands...);
    return apply(*this, {Operand(operands).tensor()...});
  }

 private:
  static constexpr int kArity =
      1 + !std::is_invocable_v<Function, Value> + std::is_invocable_v<Function, Value, Value, Value>;

  template <class Derivative>
  static Tensor chain(const Tensor& grad, const Saved& saved) {
    return [&]<int... kInput>(std::integer_sequence<int, kInput...>) {
      if constexpr (std::is_invocable_v<Derivative, Value, decltype(Value{nullptr, kInput})...>) {
        return fuse(Derivative(), grad, saved.input(kInput)...);
      } else {
        const auto product = [](auto g, auto... operands) { return g * Derivative()(operands...); };
        return fuse(product, grad, saved.input(kInput)...);
      }
    }(std::make_integer_sequence<int, kArity>());
  }
};

template <class Function, class... Derivatives>
FunctionOp(std::string_view, ElementwiseOp::Result, Function, Derivatives...) -> FunctionOp<Function, Derivatives...>;

/// `value * weight`, but 0 where the weight is 0, even if the value is infinite or NaN.
Tensor weighted(const Operand& value, const Operand& weight);

/// `x`, after a kernel has checked that it is from 0 to 1, or NaN.
Tensor checked_probability(const Tensor& x);

}  // namespace spool
