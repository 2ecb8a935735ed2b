#include "onnx/export/tracer.h"
#include "src/ops/attributes.h"
#include "src/ops/pointwise.h"

// Elementwise ops and reductions. ONNX does not promote, so operands are cast first.

namespace spool::onnx {
namespace {

using Entry = Recorder::Entry;

Names operands(Tracer& graph, std::span<const Tensor> inputs, DType dtype) {
  Names names;
  for (const Tensor& input : inputs) names.push_back(graph.value(input, dtype));
  return names;
}

Names as_result_type(Tracer& graph, const Entry& op) { return operands(graph, op.inputs, op.outputs[0].dtype()); }

Names direct(Tracer& graph, const Entry& op, const char* type) { return {graph.node(type, as_result_type(graph, op))}; }

Names compare(Tracer& graph, const Entry& op, const char* type) {
  return {graph.node(type, operands(graph, op.inputs, promoted_dtype(op.inputs)))};
}

// ONNX's Mod follows Python only for integers.
Names floored_division(Tracer& graph, const Entry& op) {
  const Names names = as_result_type(graph, op);
  const auto& [a, b] = std::tie(names[0], names[1]);
  const bool wants_rest = op.name == "remainder";
  if (is_floating(op.outputs[0].dtype())) {
    const std::string quotient = graph.node("Floor", {graph.node("Div", names)});
    return {wants_rest ? graph.node("Sub", {a, graph.node("Mul", {quotient, b})}) : quotient};
  }
  const std::string rest = graph.node("Mod", names);
  return {wants_rest ? rest : graph.node("Div", {graph.node("Sub", {a, rest}), b})};
}

Names reduce(Tracer& graph, const Entry& op, const std::string& type) {
  const auto& [axes, keepdim] = op.attributes.as<ReducedAxes>();
  Names inputs = as_result_type(graph, op);
  if (axes.empty()) return inputs;
  std::vector<Attribute> attributes{{"keepdims", int64_t{keepdim}}};
  if (type == "ReduceSum" || graph.opset() >= 18) {
    inputs.push_back(graph.integers(axes));
  } else {
    attributes.push_back({"axes", Integers(axes.begin(), axes.end())});
  }
  return {graph.node(type, inputs, attributes)};
}

Names along_axis(Tracer& graph, const Entry& op, const char* type) {
  return {graph.node(type, {graph.value(op.inputs[0])}, {{"axis", op.attributes.as<int>()}})};
}

}  // namespace

Rules elementwise_rules() {
  return {
      {"negate", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Neg"); }},
      {"abs", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Abs"); }},
      {"relu", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Relu"); }},
      {"exp", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Exp"); }},
      {"log", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Log"); }},
      {"sqrt", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Sqrt"); }},
      {"sin", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Sin"); }},
      {"cos", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Cos"); }},
      {"tanh", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Tanh"); }},
      {"sigmoid", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Sigmoid"); }},
      {"add", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Add"); }},
      {"subtract", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Sub"); }},
      {"multiply", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Mul"); }},
      {"divide", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Div"); }},
      {"add_", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Add"); }},
      {"subtract_", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Sub"); }},
      {"multiply_", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Mul"); }},
      {"divide_", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Div"); }},
      {"pow", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Pow"); }},
      {"maximum", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Max"); }},
      {"minimum", [](Tracer& graph, const Entry& op) { return direct(graph, op, "Min"); }},
      {"floor",
       [](Tracer& graph, const Entry& op) {
         return is_floating(op.outputs[0].dtype()) ? direct(graph, op, "Floor") : as_result_type(graph, op);
       }},
      {"floor_divide", floored_division},
      {"remainder", floored_division},
      {"equal", [](Tracer& graph, const Entry& op) { return compare(graph, op, "Equal"); }},
      {"not_equal",
       [](Tracer& graph, const Entry& op) { return Names{graph.node("Not", compare(graph, op, "Equal"))}; }},
      {"less", [](Tracer& graph, const Entry& op) { return compare(graph, op, "Less"); }},
      {"less_equal", [](Tracer& graph, const Entry& op) { return compare(graph, op, "LessOrEqual"); }},
      {"where",
       [](Tracer& graph, const Entry& op) {
         const Names branches = operands(graph, op.inputs.subspan(1), op.outputs[0].dtype());
         return Names{graph.node("Where", {graph.value(op.inputs[0]), branches[0], branches[1]})};
       }},
      {"copy", as_result_type},
      {"transfer", as_result_type},
      {"detach", as_result_type},
      {"sum", [](Tracer& graph, const Entry& op) { return reduce(graph, op, "ReduceSum"); }},
      {"mean", [](Tracer& graph, const Entry& op) { return reduce(graph, op, "ReduceMean"); }},
      {"max", [](Tracer& graph, const Entry& op) { return reduce(graph, op, "ReduceMax"); }},
      {"min", [](Tracer& graph, const Entry& op) { return reduce(graph, op, "ReduceMin"); }},
      {"argmax",
       [](Tracer& graph, const Entry& op) {
         const auto& [axes, keepdim] = op.attributes.as<ReducedAxes>();
         return Names{
             graph.node("ArgMax", {graph.value(op.inputs[0])}, {{"axis", axes[0]}, {"keepdims", int64_t{keepdim}}})};
       }},
      {"softmax", [](Tracer& graph, const Entry& op) { return along_axis(graph, op, "Softmax"); }},
      {"log_softmax", [](Tracer& graph, const Entry& op) { return along_axis(graph, op, "LogSoftmax"); }},
  };
}

}  // namespace spool::onnx
