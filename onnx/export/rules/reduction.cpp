#include "src/ops/reduction/reduction.h"
#include "onnx/export/tracer.h"
#include "src/ops/attributes.h"

// Ops along axes: reductions, softmax, running sums and sorting.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

Rule reduction(const char* type) {
  return [type](Tracer& graph, const Entry& op) {
    const auto& [axes, keepdim] = op.attributes.as<ReducedAxes>();
    const std::string x = graph.as_result_type(op)[0];
    if (!axes.empty()) return Names{graph.reduce(type, x, axes, keepdim)};
    return Names{op.name == "sum_of_squares" ? graph.node("Mul", {x, x}) : x};
  };
}

// Runtimes do not give NaN as the mean of nothing.
Names average(Tracer& graph, const Entry& op) {
  const auto& [axes, keepdim] = op.attributes.as<ReducedAxes>();
  const int64_t count = reduced_count(op.inputs[0].shape(), axes);
  if (graph.at_every_size(count > 0)) return reduction("ReduceMean")(graph, op);
  return {graph.node("Div", {reduction("ReduceSum")(graph, op)[0], graph.scalar(count, op.outputs[0].dtype())})};
}

Rule position(const char* type) {
  return [type](Tracer& graph, const Entry& op) {
    const auto& [axes, keepdim] = op.attributes.as<ReducedAxes>();
    return Names{graph.node(type, {graph.value(op.inputs[0])}, {{"axis", axes[0]}, {"keepdims", int64_t{keepdim}}})};
  };
}

Rule along_axis(const char* type) {
  return [type](Tracer& graph, const Entry& op) {
    return Names{graph.node(type, {graph.value(op.inputs[0])}, {{"axis", op.attributes.as<int>()}})};
  };
}

Names ranking(Tracer& graph, const Entry& op) {
  const auto [axis, descending, count] = op.attributes.as<Ranking>();
  return {graph.node("TopK", {graph.value(op.inputs[0]), graph.integers({count})},
                     {{"axis", axis}, {"largest", int64_t{descending}}}, 2)[1]};
}

Names cumsum(Tracer& graph, const Entry& op) {
  return {graph.node("CumSum", {graph.as_result_type(op)[0], graph.scalar(op.attributes.as<int>(), DType::i64)})};
}

}  // namespace

Rules reduction_rules() {
  return {
      {"sum", reduction("ReduceSum")},
      {"mean", average},
      {"max", reduction("ReduceMax")},
      {"min", reduction("ReduceMin")},
      {"prod", reduction("ReduceProd")},
      {"sum_of_squares", reduction("ReduceSumSquare")},
      {"logsumexp", reduction("ReduceLogSumExp")},
      {"argmax", position("ArgMax")},
      {"argmin", position("ArgMin")},
      {"softmax", along_axis("Softmax")},
      {"log_softmax", along_axis("LogSoftmax")},
      {"ranking", ranking},
      {"cumsum", cumsum},
  };
}

}  // namespace spool::onnx
