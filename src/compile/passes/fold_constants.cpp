#include <algorithm>
#include <optional>
#include <utility>

#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

using Kind = Instruction::Kind;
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

class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph), usage_(graph.usage()) {}

  void run() {
    for (Instruction& instruction : graph_.instructions) {
      if (is_foldable(instruction)) {
        for (const View& output : instruction.outputs) graph_.buffers[buffer_of(output)].role = Role::constant;
        graph_.prologue.push_back(std::exchange(instruction, {}));
      } else if (Instruction* convolution = convolution_scaled_by(instruction)) {
        fold_into(*convolution, instruction);
      }
    }
    graph_.drop_removed();
  }

 private:
  bool is_constant(const View& view) const { return graph_.is_constant(view, usage_); }

  bool is_single_result(const View& view) const {
    return graph_.is_temporary(view) && usage_[buffer_of(view)].writes == 1;
  }

  // What is made of numbers alone is cheaper to make again than to keep.
  bool is_foldable(const Instruction& instruction) const {
    return instruction.kind != Kind::other && !instruction.checks_data &&
           std::ranges::any_of(instruction.inputs, &View::present) &&
           std::ranges::all_of(instruction.inputs, [&](const View& view) { return is_constant(view); }) &&
           std::ranges::all_of(instruction.outputs, [&](const View& view) { return is_single_result(view); });
  }

  /// The convolution with constant weights that only this program reads, if the program's other inputs are constants
  /// that vary by channel at most.
  Instruction* convolution_scaled_by(const Instruction& program) {
    if (program.kind != Kind::pointwise || program.outputs.size() != 1 || !program.inputs[0].present()) return nullptr;
    const View& x = program.inputs[0];
    const View& y = program.outputs[0];
    // A scaled weight would soon leave the narrow range of f16.
    if (x.dtype == DType::f16 || !is_single_result(x) || usage_[buffer_of(x)].reads != 1 ||
        graph_.info(y).role == Role::outside || usage_[buffer_of(y)].writes != 1 ||
        !is_same(x, {x.data, y.dtype, y.shape, y.strides})) {
      return nullptr;
    }
    Instruction& writer = graph_.instructions[usage_[buffer_of(x)].first_write];
    if (writer.kind != Kind::convolve || writer.pass != ConvolutionPass::output || writer.device != program.device ||
        !is_same(writer.outputs[0], x) || !is_constant(writer.inputs[1]) || !is_constant(writer.inputs[2])) {
      return nullptr;
    }
    const auto by_channel = [&](const View& view) {
      return is_constant(view) && broadcasts_to(view.shape, {1, x.shape[1], 1, 1});
    };
    return std::all_of(program.inputs.begin() + 1, program.inputs.end(), by_channel) ? &writer : nullptr;
  }

  void fold_into(Instruction& convolution, Instruction& program) {
    const std::optional<Program> slope_program = slope_of(*program.program);
    if (!slope_program || !slope_program->can_run()) return;
    View& weight = convolution.inputs[1];
    View& bias = convolution.inputs[2];
    const int64_t channels = weight.shape[0];
    const auto constant = [&](DType dtype, const Shape& shape) {
      return graph_.add_buffer(Role::constant, program.device, dtype, shape, channels_last());
    };
    const View slope = constant(program.arithmetic, {1, channels, 1, 1});
    const View shift = constant(weight.dtype, slope.shape);
    const View scaled = constant(weight.dtype, weight.shape);
    std::vector<View> inputs = program.inputs;
    inputs[0] = bias.present() ? bias.reshape(slope.shape) : View::of(0.0);
    graph_.prologue.push_back(Instruction::map(program, *slope_program, inputs, slope));
    graph_.prologue.push_back(Instruction::map(program, *program.program, inputs, shift));
    graph_.prologue.push_back(Instruction::map(program, Program::of(Formula::multiply),
                                               {weight, slope.reshape({channels, 1, 1, 1})}, scaled));
    Instruction& largest =
        graph_.prologue.emplace_back(Instruction::map(program, Program::of(Formula::abs), {scaled}, scaled));
    largest.kind = Kind::reduce;
    largest.reducer = Reducer::max;
    largest.stored_outputs = 0;
    largest.outputs = {graph_.must_be_finite.emplace_back(constant(DType::f64, {1, 1, 1, 1}))};
    weight = scaled;
    bias = shift.reshape({channels});
    convolution.name += " + " + program.name;
    usage_[buffer_of(program.outputs[0])].first_write = usage_[buffer_of(convolution.outputs[0])].first_write;
    convolution.outputs = std::exchange(program, {}).outputs;
  }

  Graph& graph_;
  std::vector<Usage> usage_;
};

}  // namespace

void fold_constants(Graph& graph) { Folder(graph).run(); }

}  // namespace spool::graph
