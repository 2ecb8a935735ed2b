#include <bit>
#include <numbers>
#include <tuple>

#include "onnx/export/tracer.h"
#include "src/ops/elementwise/pointwise.h"

// ONNX does not promote, so operands are cast first.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

Names direct(Tracer& graph, const Entry& op, const char* type) { return {graph.node(type, graph.as_result_type(op))}; }

/// An op that is one ONNX operator on its operands.
Rule as(const char* type) {
  return [type](Tracer& graph, const Entry& op) { return direct(graph, op, type); };
}

/// The same where booleans need another operator.
Rule as(const char* type, const char* for_booleans) {
  return [=](Tracer& graph, const Entry& op) {
    return direct(graph, op, op.outputs[0].dtype() == DType::boolean ? for_booleans : type);
  };
}

/// The same for an operator that leaves integers as they are, and that ONNX defines only for reals.
Rule rounding(const char* type) {
  return [type](Tracer& graph, const Entry& op) {
    return is_floating(op.outputs[0].dtype()) ? direct(graph, op, type) : graph.as_result_type(op);
  };
}

Rule comparison(const char* type) {
  return [type](Tracer& graph, const Entry& op) {
    const DType dtype = promoted_dtype(op.inputs);
    const bool orders_booleans = dtype == DType::boolean && op.name.starts_with("less");
    const std::string result = graph.node(type, graph.values(op.inputs, orders_booleans ? DType::i32 : dtype));
    return Names{op.name == "not_equal" ? graph.node("Not", {result}) : result};
  };
}

/// An operator with one float attribute, which is the op's second operand.
Names with_alpha(Tracer& graph, const Entry& op, const char* type) {
  return {graph.node(type, {graph.value(op.inputs[0], op.outputs[0].dtype())},
                     {{"alpha", op.inputs[1].impl().literal->as<float>()}})};
}

std::string truncated_remainder(Tracer& graph, const Names& names) {
  return graph.node("Mod", names, {{"fmod", int64_t{1}}});
}

// Runtimes take integers through reals for that, but their Div is exact, and rounds towards zero.
Names integer_fmod(Tracer& graph, const Entry& op) {
  const Names names = graph.values(op.inputs, DType::i64);
  const std::string rest = graph.node("Sub", {names[0], graph.node("Mul", {graph.node("Div", names), names[1]})});
  return {graph.node("Cast", {rest}, {{"to", element_type(op.outputs[0].dtype())}})};
}

// ONNX's Mod follows Python only for integers.
Names floored_division(Tracer& graph, const Entry& op) {
  const Names names = graph.as_result_type(op);
  const auto& [a, b] = std::tie(names[0], names[1]);
  const bool wants_rest = op.name == "remainder";
  const bool is_real = is_floating(op.outputs[0].dtype());
  const std::string rest = is_real ? truncated_remainder(graph, names) : graph.node("Mod", names);
  const auto quotient = [&] { return graph.node("Div", {graph.node("Sub", {a, rest}), b}); };
  if (!is_real) return {wants_rest ? rest : quotient()};
  const auto number = [&](double value) { return graph.scalar(value, op.outputs[0].dtype()); };
  const std::string signs_differ = graph.node("Less", {graph.node("Mul", {rest, graph.node("Sign", {b})}), number(0)});
  if (wants_rest) return {graph.node("Where", {signs_differ, graph.node("Add", {rest, b}), rest})};
  const std::string truncated = graph.node("Round", {quotient()});
  const std::string floored = graph.node("Where", {signs_differ, graph.node("Sub", {truncated, number(1)}), truncated});
  return {graph.node("Where", {graph.node("Equal", {b, number(0)}), graph.node("Div", names), floored})};
}

// Runtimes compute Pow in floating point, so an integer's power is a product of its repeated squares.
Names power(Tracer& graph, const Entry& op) {
  const DType dtype = op.outputs[0].dtype();
  if (is_floating(dtype)) return direct(graph, op, "Pow");
  const auto number = [&](int64_t value) { return graph.scalar(value, DType::i64); };
  const auto is = [&](const std::string& x, int64_t value) { return graph.node("Equal", {x, number(value)}); };
  const std::optional<Number>& known = op.inputs[1].impl().literal;
  const int bits =
      known ? std::bit_width(static_cast<std::uint64_t>(known->as<int64_t>())) : 8 * size_of(op.inputs[1].dtype());
  const Names names = graph.values(op.inputs, DType::i64);
  std::string factor = names[0];
  std::string rest = names[1];
  // Only 1 and -1 have a negative power that is not rounded to 0.
  const std::string is_whole =
      graph.node("Or", {graph.node("LessOrEqual", {number(0), rest}), is(graph.node("Abs", {factor}), 1)});
  std::string result = graph.node("Cast", {is_whole}, {{"to", element_type(DType::i64)}});
  for (int bit = 0; bit < bits; ++bit) {
    if (bit > 0) {
      factor = graph.node("Mul", {factor, factor});
      rest = graph.node("Div", {rest, number(2)});
    }
    const std::string is_even = is(graph.node("Mod", {rest, number(2)}), 0);
    result = graph.node("Where", {is_even, result, graph.node("Mul", {result, factor})});
  }
  return {graph.node("Cast", {result}, {{"to", element_type(dtype)}})};
}

Names where(Tracer& graph, const Entry& op) {
  // Runtimes lack Where for booleans.
  const bool is_boolean = op.outputs[0].dtype() == DType::boolean;
  const Names branches = graph.values(op.inputs.subspan(1), is_boolean ? DType::i32 : op.outputs[0].dtype());
  const std::string chosen = graph.node("Where", {graph.value(op.inputs[0]), branches[0], branches[1]});
  return {is_boolean ? graph.node("Cast", {chosen}, {{"to", element_type(DType::boolean)}}) : chosen};
}

Names weighted(Tracer& graph, const Entry& op) {
  const Names names = graph.as_result_type(op);
  const std::string zero = graph.scalar(0, op.outputs[0].dtype());
  return {graph.node("Where", {graph.node("Equal", {names[1], zero}), zero, graph.node("Mul", names)})};
}

Names atan2(Tracer& graph, const Entry& op) {
  const Names names = graph.as_result_type(op);
  const auto number = [&](double value) { return graph.scalar(value, op.outputs[0].dtype()); };
  const auto if_negative = [&](const std::string& x, const std::string& a, const std::string& b) {
    return graph.node("Where", {graph.node("Less", {x, number(0)}), a, b});
  };
  const std::string turn =
      if_negative(names[1], if_negative(names[0], number(-std::numbers::pi), number(std::numbers::pi)), number(0));
  const std::string ratio =
      graph.node("Where", {graph.node("Equal", {names[0], number(0)}), names[0], graph.node("Div", names)});
  return {graph.node("Add", {graph.node("Atan", {ratio}), turn})};
}

}  // namespace

Rules elementwise_rules(int opset) {
  const Rule unchanged = [](Tracer& graph, const Entry& op) { return graph.as_result_type(op); };
  Rules rules{
      {"negate", as("Neg")},
      {"abs", as("Abs")},
      {"sign", as("Sign")},
      {"relu", as("Relu")},
      {"exp", as("Exp")},
      {"log", as("Log")},
      {"sqrt", as("Sqrt")},
      {"erf", as("Erf")},
      {"sin", as("Sin")},
      {"cos", as("Cos")},
      {"tan", as("Tan")},
      {"asin", as("Asin")},
      {"acos", as("Acos")},
      {"atan", as("Atan")},
      {"atan2", atan2},
      {"sinh", as("Sinh")},
      {"cosh", as("Cosh")},
      {"tanh", as("Tanh")},
      {"asinh", as("Asinh")},
      {"acosh", as("Acosh")},
      {"atanh", as("Atanh")},
      {"sigmoid", as("Sigmoid")},
      {"selu", as("Selu")},
      {"softplus", as("Softplus")},
      {"softsign", as("Softsign")},
      {"hardswish", as("HardSwish")},
      {"hardtanh", as("Clip")},
      {"add", as("Add", "Or")},
      {"subtract", as("Sub")},
      {"multiply", as("Mul", "And")},
      {"weighted", weighted},
      {"divide", as("Div")},
      {"add_", as("Add")},
      {"subtract_", as("Sub")},
      {"multiply_", as("Mul")},
      {"divide_", as("Div")},
      {"pow", power},
      {"maximum", as("Max", "Or")},
      {"minimum", as("Min", "And")},
      {"logical_and", as("And")},
      {"logical_or", as("Or")},
      {"logical_xor", as("Xor")},
      {"bitwise_and", as("BitwiseAnd", "And")},
      {"bitwise_or", as("BitwiseOr", "Or")},
      {"bitwise_xor", as("BitwiseXor", "Xor")},
      {"floor", rounding("Floor")},
      {"ceil", rounding("Ceil")},
      {"round", rounding("Round")},
      {"floor_divide", floored_division},
      {"remainder", floored_division},
      {"fmod",
       [](Tracer& graph, const Entry& op) { return Names{truncated_remainder(graph, graph.as_result_type(op))}; }},
      {"integer_fmod", integer_fmod},
      {"equal", comparison("Equal")},
      {"not_equal", comparison("Equal")},
      {"less", comparison("Less")},
      {"less_equal", comparison("LessOrEqual")},
      {"where", where},
      {"copy", unchanged},
      {"transfer", unchanged},
      {"detach", unchanged},
      {"checked_probability", unchanged},
      {"elu", [](Tracer& graph, const Entry& op) { return with_alpha(graph, op, "Elu"); }},
      {"leaky_relu",
       [](Tracer& graph, const Entry& op) {
         return is_literal(op.inputs[1]) ? with_alpha(graph, op, "LeakyRelu") : direct(graph, op, "PRelu");
       }},
      {"hardsigmoid",
       [](Tracer& graph, const Entry& op) {
         return Names{graph.node("HardSigmoid", graph.as_result_type(op), {{"alpha", 1.0F / 6}})};
       }},
      {"expm1",
       [](Tracer& graph, const Entry& op) {
         return Names{graph.node("Sub", {direct(graph, op, "Exp")[0], graph.scalar(1, op.outputs[0].dtype())})};
       }},
      {"log1p",
       [](Tracer& graph, const Entry& op) {
         return Names{graph.node(
             "Log", {graph.node("Add", {graph.as_result_type(op)[0], graph.scalar(1, op.outputs[0].dtype())})})};
       }},
  };
  if (opset >= 18) rules.emplace("mish", as("Mish"));
  if (opset < 20) return rules;
  rules.emplace("gelu", as("Gelu"));
  rules.emplace("gelu_tanh", [](Tracer& graph, const Entry& op) {
    return Names{graph.node("Gelu", graph.as_result_type(op), {{"approximate", std::string("tanh")}})};
  });
  return rules;
}

}  // namespace spool::onnx
