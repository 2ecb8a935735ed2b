#include <algorithm>

#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/joining.h"
#include "src/ops/layout/padding.h"

// Views, and copies that only move elements.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor reshape(Call node) {
  const Tensor x = node[0];
  Shape shape(node.list("shape", 1));
  for (int axis = 0; axis < shape.size() && !node.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.size(axis);
  }
  return x.reshape(shape);
}

Tensor flatten_to_matrix(Call node) {
  const Tensor x = node[0];
  return as_matrix(x, node.integer("axis", 1) == x.dim() ? x.dim() : node.axis(1, x.dim()));
}

Tensor squeeze(Call node) {
  Tensor x = node[0];
  const bool is_told = node.has(1) || node.has("axes");
  const Axes axes = resolve_axes("Squeeze", Axes(node.list("axes", 1)), x.dim());
  for (int axis = x.dim() - 1; axis >= 0; --axis) {
    if (is_told ? std::ranges::count(axes, axis) > 0 : x.size(axis) == 1) x = x.squeeze(axis);
  }
  return x;
}

Tensor unsqueeze(Call node) {
  Tensor x = node[0];
  const Axes given(node.list("axes", 1));
  Axes axes = resolve_axes("Unsqueeze", given, x.dim() + given.size());
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = x.unsqueeze(static_cast<int>(axis));
  return x;
}

Tensor transpose(Call node) {
  const Tensor x = node[0];
  Axes reversed = all_axes(x.dim());
  std::ranges::reverse(reversed);
  return x.permute(node.has("perm") ? Axes(node.get<Integers>("perm")) : reversed);
}

Tensors split_parts(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(0, x.dim());
  Integers sizes = node.list("split", 1);
  if (!sizes.empty()) return split_with_sizes(x, sizes, axis);
  require(node.output_count() > 0 && node.integer("num_outputs", node.output_count()) == node.output_count(),
          "num_outputs is not the number of outputs");
  const int64_t each = ceil_div(x.size(axis), node.output_count());
  for (int64_t part = 0; part < node.output_count(); ++part)
    sizes.push_back(std::clamp<int64_t>(x.size(axis) - part * each, 0, each));
  return split_with_sizes(x, sizes, axis);
}

Tensor slice_backwards(const Tensor& x, int axis, int64_t start, int64_t end, int64_t step) {
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  const int64_t first = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - 1);
  const int64_t stop = std::clamp<int64_t>(end < 0 ? end + size : end, -1, size - 1);
  return index_select(x, axis, arange(first, stop, std::max(step, -size), {.device = x.device()}));
}

Tensor slice(Call node) {
  Tensor x = node[0];
  const Integers starts = node.list("starts", 1);
  const Integers ends = node.list("ends", 2);
  const Axes axes = node.has(3) || node.has("axes") ? Axes(node.list("axes", 3)) : all_axes(Axes(starts).size());
  const Integers steps = node.has(4) ? node.integers(4) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && steps.size() == starts.size() && axes.size() == std::ssize(starts),
          "starts, ends, axes and steps differ in length");
  for (int index = 0; const int64_t axis : resolve_axes("Slice", axes, x.dim())) {
    x = steps[index] < 0 ? slice_backwards(x, axis, starts[index], ends[index], steps[index])
                         : x.slice(axis, starts[index], ends[index], steps[index]);
    ++index;
  }
  return x;
}

Tensor padded(Call node) {
  const Tensor x = node[0];
  const Integers pads = node.list("pads", 1);
  const Axes axes = node.has(3) ? resolve_axes("Pad", Axes(node.integers(3)), x.dim()) : all_axes(x.dim());
  require(std::ssize(pads) == 2 * axes.size(), "{} pads do not fit {} axes", pads.size(), axes.size());
  Margins margins{.mode = static_cast<PadMode>(node.choice("mode", {"constant", "reflect", "edge", "wrap"}))};
  for (int index = 0; index < axes.size(); ++index) margins.set(axes[index], pads[index], pads[index + axes.size()]);
  return pad(x, margins,
             node.has(2) && node[2].numel() > 0 ? Operand(node[2].reshape({})) : Operand(node.real("value", 0)));
}

Tensor depth_to_space(Call node) {
  const Tensor x = node[0];
  const int64_t side = node.get<int64_t>("blocksize");
  if (node.choice("mode", {"DCR", "CRD"}) == 1) return pixel_shuffle(x, side);
  return pixel_shuffle(
      x.reshape({x.size(0), side, side, -1, x.size(2), x.size(3)}).permute({0, 3, 1, 2, 4, 5}).flatten(1, 3), side);
}

Tensor space_to_depth(Call node) {
  const Tensor x = node[0];
  const Tensor blocks = pixel_unshuffle(x, node.get<int64_t>("blocksize"));
  return blocks.reshape({x.size(0), x.size(1), -1, blocks.size(2), blocks.size(3)}).transpose(1, 2).flatten(1, 2);
}

Tensor triangle(Call node) {
  const int64_t diagonal = node.has(1) ? node.integer(1) : 0;
  return node.flag("upper", true) ? triu(node[0], diagonal) : tril(node[0], diagonal);
}

Tensor expand(Call node) {
  return node[0].expand(broadcast_shapes("Expand", node.where_it_is(0).shape(), Shape(node.integers(1))));
}

}  // namespace

Importers shape_importers() {
  return {
      {"Identity", {"", [](Call node) { return node.inputs.at(0); }}},
      {"Reshape", {"allowzero", reshape}},
      {"Flatten", {"axis", flatten_to_matrix}},
      {"Squeeze", {"axes", squeeze}},
      {"Unsqueeze", {"axes", unsqueeze}},
      {"Transpose", {"perm", transpose}},
      {"Expand", {"", expand}},
      {"Concat", {"axis", [](Call node) { return cat(node.all_from(0), node.axis(1, node.where_it_is(0).dim())); }}},
      {"Split", {"axis split num_outputs", split_parts}},
      {"Slice", {"starts ends axes", slice}},
      {"Tile", {"", [](Call node) { return tile(node[0], IntList(node.integers(1))); }}},
      {"Pad", {"mode pads value", padded}},
      {"DepthToSpace", {"blocksize mode", depth_to_space}},
      {"SpaceToDepth", {"blocksize", space_to_depth}},
      {"Trilu", {"upper", triangle}},
  };
}

}  // namespace spool::onnx::imported
