#include "src/ir/loop_nest.h"

#include <algorithm>

namespace spool {
namespace {

int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (int axis = 0; axis < view.shape.size(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
  return count;
}

}  // namespace

int64_t broadcast_stride(const View& view, const Shape& shape, int axis) {
  const int own_axis = axis - (shape.size() - view.shape.size());
  return own_axis < 0 || view.shape[own_axis] == 1 ? 0 : view.strides[own_axis];
}

int64_t LoopNest::count(int first) const {
  int64_t product = 1;
  for (int loop = first; loop < rank; ++loop) product *= sizes[loop];
  return product;
}

void LoopNest::add_offsets(int64_t iteration, int first, PerOperand& offsets) const {
  for (int loop = first; loop < rank; ++loop) {
    const int64_t index = iteration % sizes[loop];
    iteration /= sizes[loop];
    for (int operand = 0; operand < operand_count; ++operand) offsets[operand] += index * strides[loop][operand];
  }
}

LoopNest loop_nest(const Shape& shape, std::span<const View> operands, int leader) {
  Strides leading;
  for (int axis = 0; axis < shape.size(); ++axis) leading.push_back(broadcast_stride(operands[leader], shape, axis));
  const Axes order = memory_order(shape, leading);

  LoopNest loops;
  loops.operand_count = static_cast<int>(operands.size());
  for (int position = shape.size() - 1; position >= 0; --position) {
    const int axis = static_cast<int>(order[position]);
    if (shape[axis] == 1) continue;
    LoopNest::PerOperand& strides = loops.strides[loops.rank];
    const int inner = loops.rank - 1;
    bool continues_inner = inner >= 0;
    for (int operand = 0; operand < loops.operand_count; ++operand) {
      strides[operand] = broadcast_stride(operands[operand], shape, axis);
      continues_inner = continues_inner && strides[operand] == loops.strides[inner][operand] * loops.sizes[inner];
    }
    if (continues_inner) {
      loops.sizes[inner] *= shape[axis];
      strides = {};
    } else {
      loops.sizes[loops.rank++] = shape[axis];
    }
  }
  return loops;
}

LoopNest reduction_loop_nest(const ir::Pointwise& call) {
  const auto inputs = call.inputs();
  const auto largest = std::ranges::max_element(inputs, {}, distinct_elements);
  return loop_nest(call.shape, call.operands, static_cast<int>(largest - inputs.begin()));
}

void adopt_loops(ir::Pointwise& call, const LoopNest& loops) {
  call.shape = {};
  for (int loop = loops.rank - 1; loop >= 0; --loop) call.shape.push_back(loops.sizes[loop]);
  for (int operand = 0; View& view : call.operands) {
    view.shape = {};
    view.strides = {};
    for (int loop = loops.rank - 1; loop >= 0 && !view.literal; --loop) {
      view.strides.push_back(loops.strides[loop][operand]);
      view.shape.push_back(view.strides.back() == 0 ? 1 : loops.sizes[loop]);
    }
    ++operand;
  }
}

LoopNest indexed_loop_nest(const View& table, int axis, const View& index, const View& values) {
  return loop_nest(values.shape, std::array{values, index, table.narrow(axis, 0, 1)}, kIndexedValues);
}

}  // namespace spool
