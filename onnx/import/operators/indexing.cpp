#include <algorithm>

#include "onnx/import/node_call.h"
#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/ordering.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/ops/indexing/indexing.h"

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor gather_slices(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(0, x.dim());
  if (node.inputs.at(1).on_host && node.where_it_is(1).dim() == 0) return x.select(axis, node.integer(1));
  return take(x, axis, from_start(node[1], x.size(axis)));
}

Tensor gather_elements(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(0, x.dim());
  return gather(x, axis, from_start(node[1], x.size(axis)));
}

/// The index for each leading axis of `x` that the last axis of `tuples` gives, after those of the shared axes.
Tensors indices_from(const Tensor& tuples, const Tensor& x, int64_t shared) {
  require(shared >= 0 && shared < tuples.dim(), "batch_dims {} does not fit the indices {}", shared, tuples.shape());
  Tensors indices;
  for (int axis = 0; axis < shared; ++axis) {
    indices.push_back(
        arange(x.size(axis), {.device = x.device()}).reshape(along_axis(axis, tuples.dim() - 1, x.size(axis))));
  }
  require(tuples.size(-1) <= x.dim() - shared, "the indices {} have too many parts for {}", tuples.shape(), x.shape());
  for (const Tensor& part : unbind(tuples, -1))
    indices.push_back(from_start(part, x.size(static_cast<int>(indices.size()))));
  return indices;
}

Tensor scatter_as_told(Call node, const Tensor& x, int axis, const Tensor& index, const Tensor& updates) {
  const int reduction = node.choice("reduction", {"none", "add", "max", "min", "mul"});
  return reduction == 0 ? scatter(x, axis, index, updates)
                        : scatter_reduce(x, axis, index, updates, static_cast<Reducer>(reduction - 1));
}

Tensor scatter_elements(Call node) {
  const Tensor x = node[0];
  const int axis = node.axis(0, x.dim());
  return scatter_as_told(node, x, axis, from_start(node[1], x.size(axis)), node[2]);
}

Tensor scatter_tuples(Call node) {
  const Tensor x = node[0];
  const Tensors indices = indices_from(node[1], x, 0);
  const Tensor positions = flat_index(x.shape(), indices).flatten();
  const Tensor rows = as_matrix(x, static_cast<int>(indices.size()));
  const Shape updates{positions.numel(), rows.size(1)};
  return scatter_as_told(node, rows, 0, positions.unsqueeze(1).expand(updates), node[2].reshape(updates))
      .reshape(x.shape());
}

Tensor write_cache(Call node) {
  const Tensor cache = node[0];
  const Tensor update = node[1];
  const int axis = node.axis(-2, cache.dim());
  Tensor positions =
      arange(update.size(axis), {.device = node.device}).reshape(along_axis(axis, cache.dim(), update.size(axis)));
  if (node.has(2)) positions = positions + node[2].reshape(along_axis(0, cache.dim(), cache.size(0)));
  if (node.choice("mode", {"linear", "circular"}) == 1) positions = remainder(positions, cache.size(axis));
  return scatter(cache, axis, positions.expand(update.shape()), update);
}

Tensor reverse_sequences(Call node) {
  const Tensor x = node[0];
  const int time = resolve_axis("time_axis", node.integer("time_axis", 0), x.dim());
  const int batch = resolve_axis("batch_axis", node.integer("batch_axis", 1), x.dim());
  const Tensor steps = arange(x.size(time), {.device = node.device}).reshape(along_axis(time, x.dim(), x.size(time)));
  const Tensor lengths = node[1].reshape(along_axis(batch, x.dim(), x.size(batch)));
  return gather(x, time, where(steps < lengths, lengths - 1 - steps, steps).expand(x.shape()));
}

Tensor positions_of(const Tensor& mask) { return nonzero(mask.flatten()).flatten(); }

Tensor compress(Call node) {
  const Tensor x = node.has("axis") ? node[0] : node[0].flatten();
  return index_select(x, node.axis(0, x.dim()), positions_of(node[1]));
}

Tensors top(Call node) {
  const Tensor x = node[0];
  const auto [values, indices] = topk(x, node.has(1) ? node.integer(1) : node.get<int64_t>("k"), node.axis(-1, x.dim()),
                                      {node.flag("largest", true)});
  return {values, indices};
}

/// The distinct slices, where each first appears, which of them each slice is, and how often each appears.
Tensors unique(Call node) {
  const Tensor x = node.has("axis") ? node[0] : node[0].flatten();
  const int axis = node.axis(0, x.dim());
  const int64_t count = x.size(axis);
  Axes axis_first = all_axes(x.dim());
  std::rotate(axis_first.begin(), axis_first.begin() + axis, axis_first.begin() + axis + 1);
  const Tensor rows = as_matrix(x.permute(axis_first), 1);
  // Stable sorts, from the last column to the first.
  Tensor order = arange(count, {.device = node.device});
  for (int64_t column = rows.size(1); column-- > 0 && count > 1;)
    order = index_select(order, 0, argsort(index_select(rows.select(1, column), 0, order)));
  const Tensor sorted = index_select(rows, 0, order);
  const Tensor is_new =
      pad(any(sorted.slice(0, 1) != sorted.slice(0, 0, -1), 1), {count > 0 ? 1 : 0, 0}, {.value = true});

  Tensor firsts = index_select(order, 0, positions_of(is_new));
  Tensor which = scatter(order, 0, order, cumsum(is_new, 0) - 1);
  if (!node.flag("sorted", true)) {
    which = index_select(argsort(argsort(firsts)), 0, which);
    firsts = sort(firsts).values;
  }
  return {index_select(x, axis, firsts), firsts, which, scatter_add(zeros_like(firsts), 0, which, 1)};
}

}  // namespace

Importers indexing_importers() {
  return {
      {"Gather", {"axis", gather_slices}},
      {"GatherElements", {"axis", gather_elements}},
      {"GatherND",
       {"batch_dims",
        [](Call node) { return index(node[0], indices_from(node[1], node[0], node.integer("batch_dims", 0))); }}},
      {"Scatter", {"axis", scatter_elements}},
      {"ScatterElements", {"axis reduction", scatter_elements}},
      {"ScatterND", {"reduction", scatter_tuples}},
      {"TensorScatter", {"axis mode", write_cache}},
      {"ReverseSequence", {"batch_axis time_axis", reverse_sequences}},
      {"Compress", {"axis", compress}},
      {"NonZero", {"", [](Call node) { return nonzero(node[0]).transpose(0, 1); }}},
      {"TopK", {"axis k largest sorted", top}},
      {"Unique", {"axis sorted", unique}},
  };
}

}  // namespace spool::onnx::imported
