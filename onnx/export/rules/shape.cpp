#include <algorithm>

#include "onnx/export/tracer.h"
#include "src/ops/attributes.h"
#include "src/ops/layout/padding.h"

// Ops that create, view, join and index tensors.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

Names reshape(Tracer& graph, const Tensor& x, const Shape& shape) {
  // Without this, ONNX reads a 0 as "the input's size".
  std::vector<Attribute> attributes;
  if (!graph.at_every_size(std::ranges::count(shape, 0) == 0)) attributes.push_back({"allowzero", 1});
  return {graph.node("Reshape", {graph.value(x), graph.integers(shape)}, attributes)};
}

Names flatten(Tracer& graph, const Entry& op) {
  const auto& merged = op.attributes.as<Axes>();
  const Tensor& x = op.inputs[0];
  if (merged[0] == 1 && merged[1] == x.dim() - 1) return {graph.node("Flatten", {graph.value(x)}, {{"axis", 1}})};
  Shape shape = op.outputs[0].shape();
  if (graph.at_every_size(x.numel() > 0)) shape[static_cast<int>(merged[0])] = -1;
  return reshape(graph, x, shape);
}

Names expand(Tracer& graph, const Entry& op) {
  Shape shape = op.attributes.as<Shape>();
  std::ranges::replace(shape, -1, 1);
  return {graph.node("Expand", {graph.value(op.inputs[0]), graph.integers(shape)})};
}

/// `source` broadcast to the shape and dtype of `like`.
Names spread(Tracer& graph, const Tensor& source, const Tensor& like) {
  return {graph.node("Expand", {graph.value(source, like.dtype()), graph.node("Shape", {graph.value(like)})})};
}

Names with_axis(Tracer& graph, const Entry& op, const char* type) {
  return {graph.node(type, {graph.value(op.inputs[0]), graph.integers({op.attributes.as<int>()})})};
}

std::string select(Tracer& graph, const std::string& x, int axis, int64_t index) {
  return graph.node("Gather", {x, graph.scalar(index, DType::i64)}, {{"axis", axis}});
}

std::string slice(Tracer& graph, const std::string& x, const SliceRange& range) {
  return graph.node("Slice", {x, graph.integers({range.start}), graph.integers({range.end}),
                              graph.integers({range.axis}), graph.integers({range.step})});
}

Names split(Tracer& graph, const Entry& op) {
  const SplitSize parts = op.attributes.as<SplitSize>();
  const std::string x = graph.value(op.inputs[0]);
  if (!graph.are_fixed_sizes(Shape{std::ssize(op.outputs)})) {
    return graph.on_demand(op, [&graph, x, parts](int64_t index) {
      return slice(graph, x, {parts.axis, index * parts.size, (index + 1) * parts.size});
    });
  }
  Integers sizes;
  for (const Tensor& part : op.outputs) sizes.push_back(part.size(parts.axis));
  return graph.node("Split", {x, graph.integers(sizes)}, {{"axis", parts.axis}}, sizes.size());
}

Names unbind(Tracer& graph, const Entry& op) {
  return graph.on_demand(op, [&graph, x = graph.value(op.inputs[0]), axis = op.attributes.as<int>()](int64_t index) {
    return select(graph, x, axis, index);
  });
}

Names join(Tracer& graph, const Entry& op) {
  const int axis = op.attributes.as<int>();
  Names parts;
  for (const Tensor& part : op.inputs) {
    parts.push_back(graph.value(part, op.outputs[0].dtype()));
    if (op.name == "stack") parts.back() = graph.node("Unsqueeze", {parts.back(), graph.integers({axis})});
  }
  return {graph.node("Concat", parts, {{"axis", axis}})};
}

Names index(Tracer& graph, const Entry& op, const char* type) {
  std::vector<Attribute> attributes{{"axis", op.attributes.as<int>()}};
  if (op.name == "scatter_add") attributes.push_back({"reduction", std::string("add")});
  return {graph.node(type, graph.inputs(op), attributes)};
}

Names nonzero(Tracer& graph, const Entry& op) {
  if (op.inputs[0].dim() == 0) refuse("nonzero needs a tensor with at least one axis");
  graph.note_count(op);
  return {graph.node("Transpose", {graph.node("NonZero", graph.inputs(op))})};
}

Names pad(Tracer& graph, const Entry& op) {
  const auto& [before, after, mode] = op.attributes.as<Margins>();
  const Tensor& x = op.inputs[0];
  Integers pads(before.begin(), before.begin() + x.dim());
  pads.insert(pads.end(), after.begin(), after.begin() + x.dim());
  const Names inputs{graph.value(x), graph.integers(pads),
                     mode == PadMode::constant ? graph.value(op.inputs[1], x.dtype()) : ""};
  return {graph.node("Pad", inputs,
                     {{"mode", std::string(std::array{"constant", "reflect", "edge"}.at(static_cast<int>(mode)))}})};
}

Names flip(Tracer& graph, const Entry& op) {
  const auto& axes = op.attributes.as<Axes>();
  const auto each = [&](int64_t value) { return graph.integers(Integers(axes.size(), value)); };
  return {graph.node("Slice", {graph.value(op.inputs[0]), each(-1), each(-kEnd), graph.integers(axes), each(-1)})};
}

Names triangle(Tracer& graph, const Entry& op) {
  return {graph.node("Trilu", {graph.value(op.inputs[0]), graph.scalar(op.attributes.as<int64_t>(), DType::i64)},
                     {{"upper", int64_t{op.name == "triu"}}})};
}

}  // namespace

Rules shape_rules() {
  return {
      {"full",
       [](Tracer& graph, const Entry& op) {
         const Tensor& out = op.outputs[0];
         const std::string value = graph.value(op.inputs[0], out.dtype());
         return Names{out.dim() == 0 ? value : graph.node("Expand", {value, graph.integers(out.shape())})};
       }},
      {"full_like", [](Tracer& graph, const Entry& op) { return spread(graph, op.inputs[0], op.inputs[1]); }},
      {"copy_", [](Tracer& graph, const Entry& op) { return spread(graph, op.inputs[1], op.inputs[0]); }},
      {"arange",
       [](Tracer& graph, const Entry& op) {
         const auto number = [&](int64_t value) { return graph.scalar(value, DType::i64); };
         return Names{graph.node("Range", {number(0), number(op.outputs[0].numel()), number(1)})};
       }},
      {"reshape",
       [](Tracer& graph, const Entry& op) { return reshape(graph, op.inputs[0], op.attributes.as<Shape>()); }},
      {"flatten", flatten},
      {"permute",
       [](Tracer& graph, const Entry& op) {
         const auto& order = op.attributes.as<Axes>();
         return Names{
             graph.node("Transpose", {graph.value(op.inputs[0])}, {{"perm", Integers(order.begin(), order.end())}})};
       }},
      {"expand", expand},
      {"squeeze", [](Tracer& graph, const Entry& op) { return with_axis(graph, op, "Squeeze"); }},
      {"unsqueeze", [](Tracer& graph, const Entry& op) { return with_axis(graph, op, "Unsqueeze"); }},
      {"slice",
       [](Tracer& graph, const Entry& op) {
         return Names{slice(graph, graph.value(op.inputs[0]), op.attributes.as<SliceRange>())};
       }},
      {"select",
       [](Tracer& graph, const Entry& op) {
         const auto& range = op.attributes.as<SliceRange>();
         return Names{select(graph, graph.value(op.inputs[0]), range.axis, range.start)};
       }},
      {"split", split},
      {"unbind", unbind},
      {"cat", join},
      {"stack", join},
      {"index_select", [](Tracer& graph, const Entry& op) { return index(graph, op, "Gather"); }},
      {"gather", [](Tracer& graph, const Entry& op) { return index(graph, op, "GatherElements"); }},
      {"scatter", [](Tracer& graph, const Entry& op) { return index(graph, op, "ScatterElements"); }},
      {"scatter_add", [](Tracer& graph, const Entry& op) { return index(graph, op, "ScatterElements"); }},
      {"nonzero", nonzero},
      {"pad", pad},
      {"flip", flip},
      {"tril", triangle},
      {"triu", triangle},
      {"tile",
       [](Tracer& graph, const Entry& op) {
         return Names{graph.node("Tile", {graph.value(op.inputs[0]), graph.integers(op.attributes.as<Shape>())})};
       }},
  };
}

}  // namespace spool::onnx
