#include "kernels/cpu/pointwise/short_loops.h"

namespace spool::cpu {
namespace {

bool continues(const LoopNest& loops, int operand) {
  return loops.strides[1][operand] == loops.strides[0][operand] * loops.sizes[0];
}

/// Memory for an operand that has the kernel's axes, with all elements of the innermost one.
View lengthened(const View& operand, DType dtype, const LoopNest& loops, Runner& runner) {
  Shape shape = operand.shape;
  shape.back() = loops.sizes[0];
  return runner.scratch(dtype, shape);
}

void lengthen_inputs(ir::Pointwise& call, const LoopNest& loops, Runner& runner) {
  adopt_loops(call, loops);
  for (int input = 0; input < std::ssize(call.inputs()); ++input) {
    if (continues(loops, input)) continue;
    View& view = call.operands[input];
    const View copy = lengthened(view, view.dtype, loops, runner);
    runner.copy(view, copy);
    view = copy;
  }
}

}  // namespace

bool can_lengthen(const ir::Pointwise& call, const LoopNest& loops) {
  constexpr int64_t kLongLoop = 64;
  constexpr int64_t kFewestElements = 2048;
  constexpr int64_t kFewestRepeats = 8;
  if (loops.rank < 3 || loops.sizes[0] >= kLongLoop || call.shape.numel() < kFewestElements) return false;
  for (int operand = 0; operand < loops.operand_count; ++operand) {
    if (continues(loops, operand)) continue;
    int64_t repeats = 1;
    for (int loop = 2; loop < loops.rank; ++loop) repeats *= loops.strides[loop][operand] == 0 ? loops.sizes[loop] : 1;
    if (loops.strides[0][operand] != 0 || repeats < kFewestRepeats) return false;
  }
  return true;
}

void run_lengthened(ir::Pointwise call, const LoopNest& loops, Runner& runner) {
  lengthen_inputs(call, loops, runner);
  runner.emit(std::move(call));
}

void run_lengthened(ir::Reduction call, const LoopNest& loops, Runner& runner) {
  lengthen_inputs(call, loops, runner);
  if (continues(loops, loops.operand_count - 1)) return runner.emit(std::move(call));
  ir::Reduction first = call;
  first.scale = 1;
  for (View& result : first.results()) result = lengthened(result, call.total_dtype(), loops, runner);
  ir::Reduction second = call.of_partials(first.results());
  runner.emit(std::move(first));
  runner.emit(std::move(second));
}

}  // namespace spool::cpu
