#include "src/compile/graph/graph.h"

#include <algorithm>
#include <utility>

#include "src/ir/staging.h"

namespace spool::graph {

Instruction Instruction::map(const Instruction& like, Program program, std::vector<View> inputs, const View& output) {
  return {.kind = Kind::pointwise,
          .name = like.name,
          .origin = like.origin,
          .device = like.device,
          .inputs = std::move(inputs),
          .outputs = {output},
          .program = std::make_shared<Program>(std::move(program)),
          .arithmetic = arithmetic_type(output.dtype),
          .shape = output.shape,
          .stored_outputs = 1};
}

Convolution Instruction::as_convolution(std::span<const View> operands) const {
  if (pass == ConvolutionPass::output) return {pass, window, operands[0], operands[1], operands[3], operands[2]};
  if (pass == ConvolutionPass::input) return {pass, window, operands[3], operands[1], operands[0]};
  return {pass, window, operands[0], operands[3], operands[1]};
}

void Instruction::run(std::span<const View> operands) const {
  Backend& backend = backend_of(device);
  switch (kind) {
    case Kind::pointwise:
      return backend.pointwise({*program, arithmetic, shape, operands});
    case Kind::reduce:
      return backend.reduce({*program, arithmetic, shape, operands, stored_outputs}, reducer, scale);
    case Kind::matmul:
      return backend.matmul(operands[0], operands[1], operands[2], operands[3]);
    case Kind::convolve:
      return backend.convolve(as_convolution(operands));
    case Kind::gather:
      return backend.gather(operands[0], axis, operands[1], operands[2]);
    case Kind::scatter:
      return backend.scatter(operands[3], axis, operands[1], operands[2], reducer);
    case Kind::transfer:
      return transfer(source_device, operands[0], device, operands[1]);
    case Kind::other:
      return other(backend, operands);
  }
}

View Graph::add_buffer(BufferInfo::Role role, Device device, DType dtype, const Shape& shape, const Axes& order) {
  buffers.push_back({role, device});
  return {virtual_address(static_cast<int>(buffers.size()) - 1), dtype, shape, dense_strides(shape, order)};
}

std::vector<Usage> Graph::usage(std::span<const Instruction> list) const {
  std::vector<Usage> all(buffers.size());
  for (int position = 0; const Instruction& instruction : list) {
    instruction.for_each_view([&](const View& view, bool written) {
      Usage& usage = all[buffer_of(view)];
      const bool is_first = usage.last_use < 0;
      usage.begin = is_first ? offset_of(view) : std::min(usage.begin, offset_of(view));
      usage.end = std::max(is_first ? usage.begin : usage.end, offset_of(view) + span_bytes(view));
      usage.last_use = position;
      if (written && usage.writes == 0) usage.first_write = position;
      ++(written ? usage.writes : usage.reads);
    });
    ++position;
  }
  return all;
}

bool Graph::has_lasting_effect(const Instruction& instruction) const {
  return std::ranges::any_of(instruction.outputs,
                             [&](const View& view) { return view.present() && info(view).is_lasting(); });
}

void Graph::drop_removed() {
  std::erase_if(instructions, [](const Instruction& instruction) { return instruction.is_removed(); });
}

int64_t span_bytes(const View& view) {
  if (view.shape.numel() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < view.shape.size(); ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * size_of(view.dtype);
}

View without_repeats(View view) {
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  return view;
}

bool is_same(const View& a, const View& b) {
  if (a.literal || b.literal) {
    return a.literal && b.literal && a.literal_slot == b.literal_slot &&
           (a.literal_slot >= 0 || a.literal->is_identical(*b.literal));
  }
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && same_addresses(a.shape, a.strides, b.strides);
}

bool may_overlap(const View& a, const View& b) {
  if (!a.present() || !b.present() || a.data + span_bytes(a) <= b.data || b.data + span_bytes(b) <= a.data)
    return false;
  // Blocks of columns of one matrix interleave without meeting.
  if (a.dtype != b.dtype || a.shape.size() != 2 || b.shape.size() != 2 || a.strides != b.strides || a.strides[1] != 1 ||
      a.strides[0] == 0) {
    return true;
  }
  const int64_t pitch = a.strides[0];
  const int64_t column = ((b.data - a.data) / size_of(a.dtype) % pitch + pitch) % pitch;
  return column < a.shape[1] || column + b.shape[1] > pitch;
}

}  // namespace spool::graph
