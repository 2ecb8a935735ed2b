#include "src/ir/chain_builder.h"

#include <algorithm>

#include "src/ir/loop_nest.h"

namespace spool::ir {
namespace {

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const int64_t size : shape) {
    if (size != 1) rest.push_back(size);
  }
  return rest;
}

/// An operand of a kernel of shape `own`, for a shape that differs from that only in axes of size 1.
View with_axes_of(const Shape& target, const Shape& own, const View& view) {
  if (view.literal) return view;
  View result{view.data, view.dtype};
  for (int axis = 0; const int64_t size : target) {
    while (size != 1 && own[axis] == 1) ++axis;
    result.strides.push_back(size != 1 ? broadcast_stride(view, own, axis++) : 0);
    result.shape.push_back(result.strides.back() != 0 ? size : 1);
  }
  return result;
}

int innermost_axis(const View& view) {
  const auto step = [](int64_t stride) { return stride != 0 ? stride : INT64_MAX; };
  return static_cast<int>(std::ranges::min_element(view.strides, {}, step) - view.strides.begin());
}

bool sums_squared_deviations(const Chain::Stage& stage) {
  const Program& deviation = program_of<2>([](Value value, Value center) { return square(value - center); });
  return stage.program->digest == deviation.digest && stage.reduces() && stage.reducer == Reducer::sum &&
         is_floating(stage.arithmetic);
}

/// The first phase in which an operand may be used after a stage; nothing if it overlaps one of the stage's in part.
std::optional<int> phase_after(const Chain::Stage& stage, const View& view, bool is_written) {
  const std::size_t inputs = stage.inputs().size();
  int phase = 0;
  for (std::size_t index = is_written ? 0 : inputs; index < stage.operands.size(); ++index) {
    if (!may_overlap(stage.operands[index], view)) continue;
    if (!is_same(stage.operands[index], view)) return std::nullopt;
    const bool is_result = index >= inputs + stage.stored_outputs;
    const bool is_center = index == 1 && stage.place.precedes_center;
    phase = std::max(phase, stage.place.phase + (is_result || is_center ? 1 : 0));
  }
  return phase;
}

}  // namespace

ChainBuilder::ChainBuilder(const Reduction& like)
    : shape_(like.shape),
      row_shape_(with_axes_of(like.shape, like.shape, like.operands.back()).shape),
      arithmetic_(like.arithmetic) {}

bool ChainBuilder::add(const Kernel& kernel) {
  std::optional<Chain::Stage> stage = as_stage(kernel);
  if (!stage || !suits_the_loops(*stage) || !assign_phase(*stage)) return false;
  chain_.stages.push_back(std::move(*stage));
  return true;
}

// A stage may run more than once, so none may report bad data.
std::optional<Chain::Stage> ChainBuilder::as_stage(const Kernel& kernel) const {
  const Pointwise* call = kernel.program();
  if (call == nullptr || call->arithmetic != arithmetic_ || call->program->can_fault(arithmetic_) ||
      shape_.numel() <= row_shape_.numel()) {
    return std::nullopt;
  }
  const auto* reduction = kernel.as<Reduction>();
  const bool is_per_row = reduction == nullptr && call->shape.numel() == row_shape_.numel();
  const Shape& shape = is_per_row ? row_shape_ : shape_;
  if (without_ones(call->shape) != without_ones(shape)) return std::nullopt;
  const int outputs = static_cast<int>(call->outputs().size());
  Chain::Stage stage{reduction != nullptr ? *reduction : Reduction{*call, Reducer::sum, 1, outputs},
                     {.is_per_row = is_per_row}};
  for (View& view : stage.operands) view = with_axes_of(shape, call->shape, view);
  stage.shape = shape;
  return reduction == nullptr || stage.operands.back().shape == row_shape_ ? std::optional(stage) : std::nullopt;
}

// All stages share one nest of loops, which goes through memory in one order, and has room for only so many layouts.
bool ChainBuilder::suits_the_loops(const Chain::Stage& stage) const {
  constexpr std::size_t kMostOperands = 40;  // More would not fit in the registers.
  constexpr std::size_t kMostStages = 12;
  if (chain_.stages.empty()) return true;
  if (chain_.stages.size() == kMostStages) return false;
  SmallVector<const View*> layouts;
  SmallVector<const View*> operands;
  std::optional<int> innermost;
  const auto suits = [&](const View& view) {
    const auto is_this = [&](const View* other) { return !view.literal && is_same(*other, view); };
    if (std::ranges::none_of(operands, is_this)) operands.push_back(&view);
    const auto is_alike = [&](const View* other) { return other->strides == view.strides; };
    if (std::ranges::none_of(layouts, is_alike)) layouts.push_back(&view);
    if (view.shape != shape_) return true;
    if (!innermost) innermost = innermost_axis(view);
    return innermost == innermost_axis(view);
  };
  for (const Chain::Stage& earlier : chain_.stages) std::ranges::for_each(earlier.operands, suits);
  return std::ranges::all_of(stage.operands, suits) && operands.size() <= kMostOperands &&
         layouts.size() <= Program::kMaxOperands;
}

bool ChainBuilder::assign_phase(Chain::Stage& stage) const {
  const bool can_precede_center = sums_squared_deviations(stage);
  int phase = 0;
  int center_phase = 0;
  for (std::size_t index = 0; index < stage.operands.size(); ++index) {
    const View& view = stage.operands[index];
    int& least = can_precede_center && index == 1 && view.shape == row_shape_ ? center_phase : phase;
    for (const Chain::Stage& earlier : chain_.stages) {
      const std::optional<int> after = phase_after(earlier, view, index >= stage.inputs().size());
      if (!after) return false;
      least = std::max(least, *after);
    }
  }
  if (stage.place.is_per_row) {
    // It belongs with the results of a sweep, so that a chain can be cut after any of those.
    stage.place.phase = phase;
    return phase == 0 || phase % 2 == 1;
  }
  stage.place.phase = std::max(phase + phase % 2, center_phase - center_phase % 2);
  stage.place.precedes_center = center_phase > stage.place.phase;
  return true;
}

}  // namespace spool::ir
