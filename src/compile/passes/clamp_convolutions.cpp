#include <algorithm>
#include <optional>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

/// The bounds between which a step of a program is its input, if that is all that it does.
std::optional<ir::Bounds> bounds_of(const Program& program, int index) {
  using Kind = Program::Step::Kind;
  const Program::Step& step = program.steps[index];
  if (step.kind != Kind::formula) return step.kind == Kind::input ? std::optional(ir::Bounds()) : std::nullopt;
  const Program::Step& other = program.steps[step.arguments[1]];
  const bool is_extreme = step.formula == Formula::maximum || step.formula == Formula::minimum;
  if (step.formula != Formula::relu && !(is_extreme && other.kind == Kind::constant)) return std::nullopt;

  std::optional<ir::Bounds> bounds = bounds_of(program, step.arguments[0]);
  const float limit = is_extreme ? static_cast<float>(other.constant) : 0;
  if (!bounds || !(bounds->low <= limit && limit <= bounds->high)) return std::nullopt;
  (step.formula == Formula::minimum ? bounds->high : bounds->low) = limit;
  return bounds;
}

void clamp_convolution(Rewriter& list, int position, const ir::Pointwise& call) {
  const std::optional<int> source = list.private_definition(call.operands[0]);
  const auto* convolution = list.match<ir::Convolution>(source);
  if (!source || convolution == nullptr || !list.at(*source).traits().clamps_convolutions) return;
  const View& x = convolution->output;
  const View& y = call.operands[1];
  const std::optional<ir::Bounds> bounds = bounds_of(*call.program, call.program->outputs[0]);
  if (!bounds || convolution->pass != ir::ConvolutionPass::output || convolution->bounds != ir::Bounds() ||
      x.dtype != DType::f32 || !list.is_constant(convolution->weight) || !list.is_single_result(y) ||
      !is_same(x, {x.data, y.dtype, y.shape, y.strides}) || list.at(*source).device != list.at(position).device) {
    return;
  }
  ir::Convolution clamped = *convolution;
  clamped.output = y;
  clamped.bounds = *bounds;
  list.emit(*source, clamped);
  add_names(list.remove(*source).back().name, list.at(position).name);
  list.remove(position);
}

}  // namespace

void clamp_convolutions(Graph& graph) {
  Rewriter list(graph);
  for (int position = 0; position < list.size(); ++position) {
    const auto* call = list.match<ir::Pointwise>(position);
    if (call != nullptr && call->operands.size() == 2 && call->inputs().size() == 1)
      clamp_convolution(list, position, *call);
  }
  list.commit();
}

}  // namespace spool::graph
