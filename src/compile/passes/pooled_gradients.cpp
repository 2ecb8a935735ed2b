#include <algorithm>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// p = max_pool(y); ...; mask(max_pool'(g), y)   becomes   p = max_pool(y); ...; max_pool'(mask(g, p))
//
// Only the winners of the windows get a gradient, and their values are in p. So the gradient of a ReLU before a pooling
// needs neither the large y nor a pass over its size.

namespace spool::graph {
namespace {

/// Whether a program of two inputs gives its first one or zero, as its second one decides.
bool is_mask(const Program& program) {
  using Kind = Program::Step::Kind;
  if (program.inputs.size() != 2 || program.outputs.size() != 1) return false;
  const Program::Step& last = program.steps[program.outputs[0]];
  if (last.kind != Kind::formula || last.formula != Formula::where) return false;
  const auto is_zero = [&](int step) {
    return program.steps[step].kind == Kind::constant && program.steps[step].constant == 0;
  };
  int reads = 0;
  for (const Program::Step& step : program.steps) {
    if (step.kind == Kind::formula)
      reads += static_cast<int>(
          std::count(step.arguments.begin(), step.arguments.begin() + arity(step.formula), program.inputs[0]));
  }
  const auto [condition, first, second] = last.arguments;
  return reads == 1 &&
         ((first == program.inputs[0] && is_zero(second)) || (second == program.inputs[0] && is_zero(first)));
}

void mask_before_unpooling(Rewriter& list, int position, const ir::Pointwise& mask) {
  const std::optional<int> backward_at = list.private_definition(mask.operands[0]);
  const auto* backward = list.match<ir::Pooling>(backward_at);
  if (!backward_at || backward == nullptr || backward->mode != ir::Pooling::Mode::max_backward) return;
  const std::optional<int> forward_at = list.definition(backward->positions);
  const auto* forward = list.match<ir::Pooling>(forward_at);
  const View& result = mask.operands[2];
  if (!forward_at || forward == nullptr || !is_same(forward->from, mask.operands[1]) ||
      !is_same(backward->to, {backward->to.data, result.dtype, result.shape, result.strides}) ||
      list.is_written(forward->from, *forward_at, position) ||
      list.is_written(forward->to, *forward_at + 1, position) ||
      list.is_written(backward->from, *backward_at, position)) {
    return;
  }
  const View masked = list.graph().add_buffer(BufferInfo::Role::temporary, list.at(position).device, result.dtype,
                                              forward->to.shape, channels_last());
  list.emit(position,
            ir::Pointwise{mask.program, mask.arithmetic, masked.shape, {backward->from, forward->to, masked}});
  list.remove(position).push_back(
      list.at(*backward_at).with(ir::Pooling{backward->mode, backward->window, masked, result, backward->positions}));
  list.remove(*backward_at);
}

}  // namespace

void mask_pooled_gradients(Graph& graph) {
  Rewriter list(graph);
  for (int position = 0; position < list.size(); ++position) {
    const auto* call = list.match<ir::Pointwise>(position);
    if (call != nullptr && is_mask(*call->program)) mask_before_unpooling(list, position, *call);
  }
  list.commit();
}

}  // namespace spool::graph
