#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

using Role = BufferInfo::Role;

/// If the program's output is `slope * x + shift`, where x is its first input and the other two do not depend on that:
/// the program of the same inputs that gives the slope.
std::optional<Program> slope_of(const Program& program) {
  ProgramBuilder builder;
  std::vector<Value> values;
  std::vector<std::optional<Value>> slopes;  // None where a value does not depend on x.
  for (const Program::Step& step : program.steps) {
    std::optional<Value> slope;
    if (step.kind != Program::Step::Kind::formula) {
      if (std::ssize(values) == program.inputs[0]) slope = builder.constant(1);
      values.push_back(step.kind == Program::Step::Kind::input ? builder.add_input() : builder.constant(step.constant));
      slopes.push_back(slope);
      continue;
    }
    const auto argument = [&](int position) { return step.arguments[std::min(position, arity(step.formula) - 1)]; };
    const std::optional<Value> a = slopes[argument(0)];
    const std::optional<Value> b = slopes[argument(1)];
    if (!a && !b && !slopes[argument(2)]) {
      slope = std::nullopt;
    } else if (step.formula == Formula::add || step.formula == Formula::subtract) {
      slope = ProgramBuilder::append(step.formula, {a.value_or(builder.constant(0)), b.value_or(builder.constant(0))});
    } else if (step.formula == Formula::multiply && !(a && b)) {
      slope = a ? *a * values[argument(1)] : values[argument(0)] * *b;
    } else if (step.formula == Formula::divide && !b) {
      slope = *a / values[argument(1)];
    } else {
      return std::nullopt;
    }
    values.push_back(
        ProgramBuilder::append(step.formula, {values[argument(0)], values[argument(1)], values[argument(2)]}));
    slopes.push_back(slope);
  }
  const std::optional<Value> slope = slopes[program.outputs[0]];
  return slope ? std::optional(builder.finish(std::array{*slope})) : std::nullopt;
}

/// How many more bytes an instruction's results take than twice its inputs, which is what widening 16-bit floats costs.
/// Nothing if it does not follow from weights alone. What is made of scalars alone is cheaper to make again than to
/// keep.
std::optional<int64_t> growth_if_folded(const Rewriter& list, const Instruction& instruction) {
  if (instruction.checks_data || instruction.kernel.is<ir::DynamicSlice>()) return std::nullopt;
  int64_t read_bytes = 0;
  const bool is_constant = instruction.all_views([&](const View& view, bool written) {
    if (!written) read_bytes += static_cast<int64_t>(without_repeats(view).dense_bytes());
    return written ? list.graph().is_temporary(view) && list.is_single_result(view) : list.is_constant(view);
  });
  if (!is_constant || read_bytes == 0) return std::nullopt;
  return std::max<int64_t>(static_cast<int64_t>(instruction.kernel.output_bytes()) - 2 * read_bytes, 0);
}

void move_to_prologue(Graph& graph) {
  // Without a limit, a quantized model would be kept at full width.
  int64_t room = int64_t{4} << 20;
  Rewriter list(graph);
  for (int position = 0; position < list.size(); ++position) {
    const std::optional<int64_t> growth = growth_if_folded(list, list.at(position));
    if (!growth || *growth > room) continue;
    room -= *growth;
    list.at(position).for_each_view([&](const View& view, bool written) {
      if (written) graph.buffers[buffer_of(view)].role = Role::constant;
    });
    graph.prologue.push_back(list.at(position));
    list.remove(position);
  }
  list.commit();
}

/// Whether a program, whose other inputs are constants that vary by channel at most, can take the place of the result
/// of a convolution with constant weights.
bool scales_by_channel(const Rewriter& list, const ir::Pointwise& call, const ir::Convolution& convolution) {
  const View& x = convolution.output;
  const View& y = call.outputs()[0];
  const auto by_channel = [&](const View& view) {
    return list.is_constant(view) && broadcasts_to(view.shape, {1, x.shape[1], 1, 1});
  };
  // A scaled weight would soon leave the narrow range of f16.
  return convolution.pass == ir::ConvolutionPass::output && x.dtype != DType::f16 &&
         convolution.bounds == ir::Bounds() && list.is_constant(convolution.weight) &&
         list.is_constant(convolution.bias) && call.outputs().size() == 1 && list.is_single_result(y) &&
         is_same(x, {x.data, y.dtype, y.shape, y.strides}) && std::ranges::all_of(call.inputs().subspan(1), by_channel);
}

/// conv(x, weight, bias) * slope + shift = conv(x, weight * slope, bias * slope + shift)
void fold_into(ir::Convolution& convolution, const Instruction& instruction, Program slope_program, Graph& graph) {
  const ir::Pointwise& call = *instruction.kernel.program();
  const View& weight = convolution.weight;
  const int64_t channels = weight.shape[0];
  const auto constant = [&](DType dtype, const Shape& shape) {
    return graph.add_buffer(Role::constant, instruction.device, dtype, shape, channels_last());
  };
  const auto emit = [&](ir::Kernel kernel) { graph.prologue.push_back(instruction.with(std::move(kernel))); };
  const auto at_bias = [&](ProgramRef program, const View& out) {
    Views operands = call.operands;
    operands.front() = convolution.bias.present() ? convolution.bias.reshape(out.shape) : View::of(0.0);
    operands.back() = out;
    emit(ir::Pointwise::map(std::move(program), std::move(operands)));
    return out;
  };
  const View slope = at_bias(std::move(slope_program), constant(call.arithmetic, {1, channels, 1, 1}));
  const View shift = at_bias(call.program, constant(weight.dtype, slope.shape));
  const View scaled = constant(weight.dtype, weight.shape);
  emit(ir::Pointwise::map(Program::of(Formula::multiply), {weight, slope.reshape({channels, 1, 1, 1}), scaled}));
  const View largest = graph.must_be_finite.emplace_back(constant(DType::f64, {1, 1, 1, 1}));
  emit(ir::Reduction{{Program::of(Formula::abs), arithmetic_type(scaled.dtype), scaled.shape, {scaled, largest}},
                     Reducer::max});

  convolution.weight = scaled;
  convolution.bias = shift.reshape({channels});
  convolution.output = call.outputs()[0];
}

void fold_into_convolutions(Graph& graph) {
  Rewriter list(graph);
  std::unordered_map<int, int> folded;  // From the position of a program to that of the convolution that has taken it.
  for (int position = 0; position < list.size(); ++position) {
    const auto* call = list.match<ir::Pointwise>(position);
    const std::optional<int> source = call != nullptr ? list.private_definition(call->inputs()[0]) : std::nullopt;
    if (!source) continue;
    const int target = folded.contains(*source) ? folded[*source] : *source;
    Instruction& writer = graph.instructions[target];
    auto* convolution = writer.kernel.as<ir::Convolution>();
    if (convolution == nullptr || writer.device != list.at(position).device ||
        !scales_by_channel(list, *call, *convolution))
      continue;
    std::optional<Program> slope = slope_of(*call->program);
    if (!slope || !slope->can_run()) continue;
    fold_into(*convolution, list.at(position), std::move(*slope), graph);
    writer.name += " + " + list.at(position).name;
    folded[position] = target;
    list.remove(position);
  }
  list.commit();
}

}  // namespace

void fold_constants(Graph& graph) {
  move_to_prologue(graph);
  fold_into_convolutions(graph);
}

}  // namespace spool::graph
