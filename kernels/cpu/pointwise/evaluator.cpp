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

constexpr int64_t kLineBytes = 64;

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
  // A small kernel is one tile, and would spend much of its time on these divisions.
  const int64_t line = across_ > 1 ? index / across_ : index;
  const int64_t outer = line >= down_ ? line / down_ : 0;
  const int64_t column = (index - line * across_) * full_.columns;
  const int64_t row = (line - outer * down_) * full_.rows;
  Tile tile;
  tile.extent = {std::min(full_.rows, loops_.sizes[1] - row), std::min(full_.columns, loops_.sizes[0] - column)};
  for (int operand = 0; operand < loops_.operand_count; ++operand)
    tile.offsets[operand] = column * loops_.strides[0][operand] + row * loops_.strides[1][operand];
  if (outer > 0) loops_.add_offsets(outer, 2, tile.offsets);
  return tile;
}

Evaluator::Evaluator(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs)
    : program_(*call.program),
      loops_(loops),
      kernels_(tile_kernels(call.arithmetic)),
      input_count_(static_cast<int>(call.program->inputs.size())),
      stored_outputs_(stored_outputs),
      joined_rows_(rows_to_join(loops)),
      places_(program_.steps.size()) {
  // The patches point into the loops, which therefore must not move.
  planned_.reserve(program_.steps.size() + stored_outputs);
  patches_.reserve(2 * planned_.capacity());
  rebind(call);
}

// A scalar becomes an element in memory when a replayed plan sees it change.
std::uint64_t Evaluator::operand_digest() const {
  std::uint64_t digest = 0;
  for (const View& input : call_->inputs()) digest = digest * 17 + (input.literal ? 16 : static_cast<int>(input.dtype));
  for (const View& output : call_->outputs().first(stored_outputs_)) {
    for (const View& input : call_->inputs()) digest = digest * 3 + (input.data == output.data ? 1 : 0);
  }
  return digest;
}

void Evaluator::rebind(const ir::Pointwise& call) {
  call_ = &call;
  std::byte* slots = thread_slots();
  const std::uint64_t digest = operand_digest();
  if (slots != slots_ || digest != operand_digest_) extent_ = {0, 0};
  slots_ = slots;
  operand_digest_ = digest;
  std::fill_n(widened_from_.begin(), widening_count_, nullptr);
  for (int step = 0; step < std::ssize(program_.steps); ++step) {
    if (program_.steps[step].kind == Kind::constant) set_number(step, program_.steps[step].constant);
  }
  for (int input = 0; input < input_count_; ++input) {
    if (const auto& literal = call.operands[input].literal) set_number(program_.inputs[input], *literal);
  }
}

void Evaluator::run(const Tiling::Tile& tile) {
  if (tile.extent.rows != extent_.rows || tile.extent.columns != extent_.columns) plan_loops(tile.extent);
  for (int operand = 0; operand < input_count_ + stored_outputs_; ++operand) {
    const View& view = call_->operands[operand];
    addresses_[operand] = view.data + tile.offsets[operand] * size_of(view.dtype);
  }
  for (const auto& [address, operand] : patches_) *address = addresses_[operand];

  for (int index = 0; index < std::ssize(planned_); ++index) {
    const auto& [apply, move, planes, extent] = planned_[index];
    for (const auto& [operand, bytes, share, span] : streams_) {
      const std::byte* data = call_->operands[operand].data;
      const int64_t first = addresses_[operand] - data + bytes + index * share;
      for (int64_t byte = first, end = std::min(first + share, span); byte < end; byte += kLineBytes)
        __builtin_prefetch(data + byte);
    }
    if (index < widening_count_ && std::exchange(widened_from_[index], planes[0].data) == planes[0].data) continue;
    apply != nullptr ? apply(planes.data(), planes.back(), extent) : move(planes[0], planes.back(), extent);
  }
}

Plane Evaluator::result(int output) {
  const auto& [plane, operand, is_widened] = places_[program_.outputs[output]];
  const Plane values{operand >= 0 ? addresses_[operand] : plane.data, plane.row_stride, plane.column_stride};
  if (values.column_stride == 1) return values;
  const Plane spread{slots_ + std::size_t{Program::kMaxSteps} * kSlotBytes, extent_.columns, 1};
  kernels_.load[static_cast<int>(call_->arithmetic)](values, spread, extent_);
  return spread;
}

void Evaluator::plan_loops(Extent extent) {
  extent_ = extent;
  planned_.clear();
  patches_.clear();
  const auto is_widened = [&](int input) {
    return joined_rows_ > 1 && loops_.strides[0][input] != 0 && loops_.strides[1][input] == 0;
  };
  for (int input = 0; input < input_count_; ++input) {
    if (!is_widened(input)) continue;
    const Place row = operand_place(input);
    Place& slot = places_[program_.inputs[input]] = slot_place(program_.inputs[input], extent.columns);
    widened_from_[planned_.size()] = nullptr;
    add_loop(std::array{&row}, slot, {joined_rows_, extent.columns}).move =
        kernels_.load[static_cast<int>(call_->operands[input].dtype)];
    slot = {{slot.plane.data, 0, 1}, -1, true};
  }
  widening_count_ = static_cast<int>(planned_.size());
  for (int input = 0; input < input_count_; ++input) {
    if (!is_widened(input) && !call_->operands[input].literal) plan_load(input);
  }

  std::array<signed char, Program::kMaxSteps> direct_outputs;  // The operand that a step computes straight into.
  direct_outputs.fill(-1);
  for (int output = 0; output < stored_outputs_; ++output) {
    if (can_write_directly(output))
      direct_outputs[program_.outputs[output]] = static_cast<signed char>(input_count_ + output);
  }
  for (int index = 0; index < std::ssize(program_.steps); ++index) {
    const Program::Step& step = program_.steps[index];
    if (step.kind != Kind::formula) continue;
    Work work{kernels_.apply[static_cast<int>(step.formula)], step.arguments, arity(step.formula), index};
    join_next_step(work);
    index = work.step;
    plan_work(work, direct_outputs[index]);
  }
  for (int output = 0; output < stored_outputs_; ++output) {
    const Place* value = &places_[program_.outputs[output]];
    const int operand = input_count_ + output;
    if (direct_outputs[program_.outputs[output]] != operand)
      add_loop(std::array{value}, operand_place(operand), extent).move =
          kernels_.store[static_cast<int>(call_->operands[operand].dtype)];
  }
  plan_streams();
}

void Evaluator::plan_streams() {
  constexpr int64_t kFewestElements = 1 << 15;
  streams_.clear();
  if (planned_.size() < 2 || loops_.count() < kFewestElements) return;
  for (int operand = 0; operand < input_count_ + stored_outputs_; ++operand) {
    const Plane plane = operand_place(operand).plane;
    if (plane.column_stride != 1 || (extent_.rows > 1 && !is_flat(plane, extent_))) continue;
    const View& view = call_->operands[operand];
    // An update in place has the same memory as an input and as an output.
    if (std::ranges::any_of(streams_,
                            [&](const Stream& other) { return call_->operands[other.operand].data == view.data; }))
      continue;
    const int64_t bytes = extent_.rows * extent_.columns * size_of(view.dtype);
    streams_.push_back(
        {operand, bytes, ceil_div(bytes, std::ssize(planned_) * kLineBytes) * kLineBytes, span_bytes(view)});
  }
}

void Evaluator::plan_load(int input) {
  const DType dtype = call_->operands[input].dtype;
  const int step = program_.inputs[input];
  const Place source = operand_place(input);
  if (dtype == call_->arithmetic && source.plane.column_stride <= 1 &&
      (program_.steps[step].last_use < Program::kMaxSteps || !is_overwritten(input))) {
    places_[step] = source;
    return;
  }
  // What is broadcast is converted once, and stays broadcast.
  const bool has_rows = source.plane.row_stride != 0;
  const bool has_columns = source.plane.column_stride != 0;
  const Extent distinct{has_rows ? extent_.rows : 1, has_columns ? extent_.columns : 1};
  Place& slot = places_[step] = slot_place(step, distinct.columns);
  add_loop(std::array{&source}, slot, distinct).move = kernels_.load[static_cast<int>(dtype)];
  slot.plane = {slot.plane.data, has_rows ? distinct.columns : 0, has_columns ? 1 : 0};
}

void Evaluator::join_next_step(Work& work) const {
  const Program::Step& first = program_.steps[work.step];
  int next = work.step + 1;
  while (next < std::ssize(program_.steps) && program_.steps[next].kind != Kind::formula) ++next;
  if (next >= std::ssize(program_.steps) || first.last_use != next) return;

  const Program::Step& second = program_.steps[next];
  const std::size_t pair =
      std::ranges::find(kFormulaPairs, std::pair(first.formula, second.formula)) - kFormulaPairs.begin();
  const bool is_left = second.arguments[0] == work.step;
  const bool is_right = second.arguments[1] == work.step;
  const bool commutes = second.formula != Formula::minimum;
  if (pair == kFormulaPairs.size() || kernels_.apply_pair[pair] == nullptr || (is_right && (is_left || !commutes)))
    return;
  work = {
      kernels_.apply_pair[pair], {first.arguments[0], first.arguments[1], second.arguments[is_left ? 1 : 0]}, 3, next};
}

void Evaluator::plan_work(const Work& work, int direct_output) {
  const Place& result = places_[work.step] =
      direct_output >= 0 ? operand_place(direct_output) : slot_place(work.step, extent_.columns);
  std::array<const Place*, 3> arguments{};
  bool flat = is_flat(result.plane, extent_);
  bool joins = flat && joined_rows_ > 1 && extent_.rows % joined_rows_ == 0;
  for (int position = 0; position < work.arity; ++position) {
    const Place* argument = arguments[position] = &places_[work.arguments[position]];
    flat = flat && is_flat(argument->plane, extent_);
    joins = joins && (argument->is_widened || is_flat(argument->plane, extent_));
  }
  int64_t rows = joins ? joined_rows_ : 1;
  if (flat) rows = extent_.rows;
  Loop& loop = add_loop(std::span(arguments).first(work.arity), result,
                        {rows == 1 ? extent_.rows : extent_.rows / rows, extent_.columns * rows});
  loop.apply = work.apply;
  loop.planes.back().row_stride *= rows;
  for (int position = 0; position < work.arity; ++position) loop.planes[position].row_stride *= rows;
}

auto Evaluator::add_loop(std::span<const Place* const> arguments, const Place& result, Extent extent) -> Loop& {
  Loop& loop = planned_.emplace_back();
  loop.apply = nullptr;
  loop.extent = extent;
  const auto bind = [&](Plane& plane, const Place& place) {
    plane = place.plane;
    if (place.operand >= 0) patches_.push_back({&plane.data, place.operand});
  };
  for (Plane* plane = loop.planes.data(); const Place* argument : arguments) bind(*plane++, *argument);
  bind(loop.planes.back(), result);
  return loop;
}

auto Evaluator::operand_place(int operand) const -> Place {
  return {{nullptr, loops_.strides[1][operand], loops_.strides[0][operand]}, operand, false};
}

auto Evaluator::slot_place(int step, int64_t columns) const -> Place {
  return {{slots_ + static_cast<std::ptrdiff_t>(program_.steps[step].slot) * kSlotBytes, columns, 1}, -1, false};
}

void Evaluator::set_number(int step, Number number) {
  std::byte* data = slot_place(step, 0).plane.data;
  places_[step] = {{data, 0, 0}, -1, false};
  if (call_->arithmetic == DType::f32) {
    *reinterpret_cast<float*>(data) = convert<float>(number.as<double>());
  } else if (call_->arithmetic == DType::f64) {
    *reinterpret_cast<double*>(data) = number.as<double>();
  } else {
    *reinterpret_cast<int64_t*>(data) = number.as<int64_t>();
  }
}

bool Evaluator::is_overwritten(int input) const {
  return std::ranges::count(call_->outputs().first(stored_outputs_), call_->operands[input].data, &View::data) > 0;
}

// In an update in place, the output must wait until every step has read the input that it replaces.
bool Evaluator::can_write_directly(int output) const {
  const int operand = input_count_ + output;
  const int step = program_.outputs[output];
  const View& view = call_->operands[operand];
  if (program_.steps[step].kind != Kind::formula || view.dtype != call_->arithmetic ||
      loops_.strides[0][operand] != 1) {
    return false;
  }
  for (int input = 0; input < input_count_; ++input) {
    if (call_->operands[input].data == view.data && program_.steps[program_.inputs[input]].last_use > step)
      return false;
  }
  return true;
}

}  // namespace spool::cpu
