#include "kernels/cpu/pointwise/evaluator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "src/base/per_thread.h"
#include "src/ir/convert.h"

namespace spool::cpu {
namespace {

using Kind = Program::Step::Kind;

// Slots are a cache line more than a tile apart, so that they do not all fall into the same cache sets.
constexpr int kSlotBytes = kTileBytes + 64;

struct alignas(64) Slots {
  std::array<std::byte, std::size_t{Program::kMaxSteps + 1} * kSlotBytes> bytes;  // The last one is for `result`.
};

/// A thread runs one evaluator at a time, and they all share its slots.
std::byte* thread_slots() { return per_thread<Slots>().bytes.data(); }

bool is_flat(const Plane& plane, Extent extent) { return plane.row_stride == plane.column_stride * extent.columns; }

bool has_transposed(const LoopNest& loops) {
  for (int operand = 0; operand < loops.operand_count; ++operand) {
    if (loops.strides[0][operand] > 1 && loops.strides[1][operand] == 1) return true;
  }
  return false;
}

int64_t rows_to_join(const LoopNest& loops) {
  constexpr int64_t kShortRow = 128;
  constexpr int64_t kFewestRows = 48;
  if (loops.sizes[0] > kShortRow || loops.sizes[1] < kFewestRows || has_transposed(loops)) return 1;
  return static_cast<int64_t>(std::bit_floor<std::uint64_t>(4 * kShortRow / loops.sizes[0]));
}

/// Whether no value of a tile passes through a slot: the program is one formula from memory to memory, or a reduction
/// of its input as it lies.
bool needs_no_slots(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs) {
  const Program& program = *call.program;
  const bool is_one_formula =
      program.steps.size() == program.inputs.size() + 1 && program.steps[program.outputs[0]].kind == Kind::formula;
  if (program.outputs.size() != 1 || (stored_outputs == 1 ? !is_one_formula : program.steps.size() != 1)) return false;
  for (int operand = 0; operand < std::ssize(program.inputs) + stored_outputs; ++operand) {
    const View& view = call.operands[operand];
    const bool may_repeat = stored_outputs == 1 && operand < std::ssize(program.inputs);
    const int64_t stride = loops.strides[0][operand];
    if (!(view.literal || view.dtype == call.arithmetic) || !(stride == 1 || (stride == 0 && may_repeat))) return false;
  }
  return true;
}

}  // namespace

Tiling::Tiling(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs) : loops_(loops) {
  int64_t capacity = kTileBytes / size_of(call.arithmetic);
  // Larger tiles cost less to set up. Their rows are limited, since a reduction adds those in the arithmetic type.
  if (loops.count() > capacity && needs_no_slots(call, loops, stored_outputs))
    capacity = std::clamp(64 * loops.sizes[0], capacity, 8 * capacity);
  // Where an operand is transposed, a square tile uses all of each cache line that it touches.
  const bool transposes = has_transposed(loops);
  full_.columns = std::min(loops.sizes[0], transposes ? std::max<int64_t>(32, capacity / loops.sizes[1]) : capacity);
  full_.rows = std::min(loops.sizes[1], capacity / full_.columns);
  if (const int64_t joined = rows_to_join(loops); full_.rows > joined) full_.rows -= full_.rows % joined;
  across_ = ceil_div(loops.sizes[0], full_.columns);
  down_ = ceil_div(loops.sizes[1], full_.rows);
}

Tiling::Tile Tiling::operator[](int64_t index) const {
  const int64_t column = index % across_ * full_.columns;
  const int64_t row = index / across_ % down_ * full_.rows;
  Tile tile{{std::min(full_.rows, loops_.sizes[1] - row), std::min(full_.columns, loops_.sizes[0] - column)},
            loops_.offsets(index / across_ / down_, 2)};
  for (int operand = 0; operand < loops_.operand_count; ++operand) {
    tile.offsets[operand] += column * loops_.strides[0][operand] + row * loops_.strides[1][operand];
  }
  return tile;
}

Evaluator::Evaluator(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs)
    : call_(call),
      program_(*call.program),
      loops_(loops),
      kernels_(tile_kernels(call.arithmetic)),
      input_count_(static_cast<int>(call.program->inputs.size())),
      stored_outputs_(stored_outputs),
      slots_(thread_slots()),
      joined_rows_(rows_to_join(loops)) {
  direct_output_.fill(-1);
  for (int step = 0; step < std::ssize(program_.steps); ++step) {
    if (program_.steps[step].kind == Kind::constant) set_number(step, program_.steps[step].constant);
  }
  for (int input = 0; input < input_count_; ++input) {
    if (const auto& literal = call.operands[input].literal) set_number(program_.inputs[input], *literal);
  }
  for (int output = 0; output < stored_outputs; ++output) {
    if (can_write_directly(output))
      direct_output_[program_.outputs[output]] = static_cast<signed char>(input_count_ + output);
  }
  for (int input = 0; input < (joined_rows_ > 1 ? input_count_ : 0); ++input) {
    is_widened_[program_.inputs[input]] = loops.strides[0][input] != 0 && loops.strides[1][input] == 0;
    widened_from_[input] = nullptr;
  }
}

void Evaluator::widen(int input, const Plane& row) {
  if (std::exchange(widened_from_[input], row.data) == row.data) return;
  const int step = program_.inputs[input];
  const Extent repeated{joined_rows_, loops_.sizes[0]};
  const Plane slot = slot_plane(step, repeated);
  kernels_.load[static_cast<int>(call_.operands[input].dtype)](row, slot, repeated);
  planes_[step] = {slot.data, 0, 1};
}

void Evaluator::run(const Tiling::Tile& tile) {
  run_steps(tile);
  for (int output = 0; output < stored_outputs_; ++output) {
    const int step = program_.outputs[output];
    const int operand = input_count_ + output;
    if (direct_output_[step] == operand) continue;
    kernels_.store[static_cast<int>(call_.operands[operand].dtype)](planes_[step], operand_plane(operand, tile),
                                                                    tile.extent);
  }
}

Plane Evaluator::result(int output, Extent extent) {
  const int step = program_.outputs[output];
  if (planes_[step].column_stride == 1) return planes_[step];
  const Plane spread{slots_ + std::size_t{Program::kMaxSteps} * kSlotBytes, extent.columns, 1};
  kernels_.load[static_cast<int>(call_.arithmetic)](planes_[step], spread, extent);
  return spread;
}

Plane Evaluator::operand_plane(int operand, const Tiling::Tile& tile) const {
  const View& view = call_.operands[operand];
  return {view.data + tile.offsets[operand] * size_of(view.dtype), loops_.strides[1][operand],
          loops_.strides[0][operand]};
}

Plane Evaluator::slot_plane(int step, Extent extent) {
  return {slots_ + static_cast<std::ptrdiff_t>(program_.steps[step].slot) * kSlotBytes, extent.columns, 1};
}

void Evaluator::set_number(int step, Number number) {
  std::byte* data = slot_plane(step, {}).data;
  planes_[step] = {data, 0, 0};
  if (call_.arithmetic == DType::f32) {
    *reinterpret_cast<float*>(data) = convert<float>(number.as<double>());
  } else if (call_.arithmetic == DType::f64) {
    *reinterpret_cast<double*>(data) = number.as<double>();
  } else {
    *reinterpret_cast<int64_t*>(data) = number.as<int64_t>();
  }
}

void Evaluator::load(int input, const Tiling::Tile& tile) {
  const View& view = call_.operands[input];
  const int step = program_.inputs[input];
  if (view.literal) return;
  const Plane source = operand_plane(input, tile);
  if (is_widened_[step]) return widen(input, source);
  if (view.dtype == call_.arithmetic && source.column_stride <= 1 &&
      (program_.steps[step].last_use < Program::kMaxSteps || !is_overwritten(input))) {
    planes_[step] = source;
    return;
  }
  // What is broadcast is converted once, and stays broadcast.
  const Extent distinct{source.row_stride == 0 ? 1 : tile.extent.rows,
                        source.column_stride == 0 ? 1 : tile.extent.columns};
  const Plane slot = slot_plane(step, distinct);
  kernels_.load[static_cast<int>(view.dtype)](source, slot, distinct);
  planes_[step] = {slot.data, source.row_stride == 0 ? 0 : slot.row_stride, source.column_stride == 0 ? 0 : 1};
}

bool Evaluator::is_overwritten(int input) const {
  return std::ranges::count(call_.outputs().first(stored_outputs_), call_.operands[input].data, &View::data) > 0;
}

// In an update in place, the output must wait until every step has read the input that it replaces.
bool Evaluator::can_write_directly(int output) const {
  const int operand = input_count_ + output;
  const int step = program_.outputs[output];
  const View& view = call_.operands[operand];
  if (program_.steps[step].kind != Kind::formula || view.dtype != call_.arithmetic || loops_.strides[0][operand] != 1) {
    return false;
  }
  for (int input = 0; input < input_count_; ++input) {
    if (call_.operands[input].data == view.data && program_.steps[program_.inputs[input]].last_use > step) return false;
  }
  return true;
}

void Evaluator::run_steps(const Tiling::Tile& tile) {
  for (int input = 0; input < input_count_; ++input) load(input, tile);
  for (int index = 0; index < std::ssize(program_.steps); ++index) {
    const Program::Step& step = program_.steps[index];
    if (step.kind != Kind::formula) continue;
    const auto direct = direct_output_[index];
    planes_[index] = direct >= 0 ? operand_plane(direct, tile) : slot_plane(index, tile.extent);
    std::array<Plane, 3> arguments{};
    Plane result = planes_[index];
    bool flat = is_flat(result, tile.extent);
    bool joins = flat && joined_rows_ > 1 && tile.extent.rows % joined_rows_ == 0;
    for (int position = 0; position < arity(step.formula); ++position) {
      arguments[position] = planes_[step.arguments[position]];
      const bool is_argument_flat = is_flat(arguments[position], tile.extent);
      flat = flat && is_argument_flat;
      joins = joins && (is_argument_flat || is_widened_[step.arguments[position]]);
    }
    Extent extent = tile.extent;
    if (flat) {
      extent = {1, extent.rows * extent.columns};
    } else if (joins) {
      extent = {extent.rows / joined_rows_, extent.columns * joined_rows_};
      result.row_stride *= joined_rows_;
      for (Plane& argument : arguments) argument.row_stride *= joined_rows_;
    }
    kernels_.apply[static_cast<int>(step.formula)](arguments.data(), result, extent);
  }
}

}  // namespace spool::cpu
