#include "src/ops/indexing.h"

#include "src/core/node.h"
#include "src/core/recorder.h"
#include "src/ops/attributes.h"
#include "src/ops/checks.h"

namespace spool {
namespace {

constexpr Op kGather{
    .name = "gather",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const Tensor& index = call.inputs[1];
      const int axis = call.attributes.as<int>();
      require_indices("gather", "the index", index);
      Shape expected = x.shape();
      if (index.dim() == x.dim()) expected[axis] = index.size(axis);
      if (index.shape() != expected) {
        fail("gather", "the index {} must match {} on every axis but {}", index.shape(), x.shape(), axis);
      }
      return {call.result(index.shape(), x.dtype(), memory_order(x))};
    },
    .kernel =
        [](const Launch& launch) {
          launch.backend.gather(launch.inputs[0], launch.attributes.as<int>(), launch.inputs[1], launch.outputs[0]);
        },
    .saves = {.inputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      const int axis = saved.attributes().as<int>();
      return {scatter_sum(saved.grad(), axis, saved.input(1), saved.input_shape()[axis])};
    },
};

constexpr Op kScatterSum{
    .name = "scatter_sum",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& values = call.inputs[0];
      const Tensor& index = call.inputs[1];
      const auto [axis, size] = call.attributes.as<SplitSize>();
      Shape shape = values.shape();
      shape[axis] = size;
      return {call.result(shape, values.dtype(), memory_order(index))};
    },
    .kernel =
        [](const Launch& launch) {
          const View& values = launch.inputs[0];
          launch.backend.fill(launch.outputs[0], 0);
          if (values.shape.numel() == 0) return;
          launch.backend.scatter_add(launch.outputs[0], launch.attributes.as<SplitSize>().axis, launch.inputs[1],
                                     values);
        },
    .saves = {.inputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      return {gather(saved.grad(), saved.attributes().as<SplitSize>().axis, saved.input(1))};
    },
};

}  // namespace

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  return apply(kGather, {x, index}, resolve_axis("gather", axis, x.dim()));
}

Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, int64_t size) {
  const Tensor wide = values.to(arithmetic_type(values.dtype()));
  return apply(kScatterSum, {wide, index}, SplitSize{axis, size}).to(values.dtype());
}

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  axis = resolve_axis("index_select", axis, x.dim());
  require_indices("index_select", "the index", index);
  if (index.dim() != 1) fail("index_select", "the index must have one axis, but has shape {}", index.shape());
  return composite("index_select", {x, index}, axis, [&] {
    Shape shape = x.shape();
    shape[axis] = index.numel();
    Tensor spread = index;
    for (int inner = axis + 1; inner < x.dim(); ++inner) spread = spread.unsqueeze(-1);
    return gather(x, axis, spread.expand(shape));
  });
}

Tensor embedding(const Tensor& indices, const Tensor& table) {
  require_indices("embedding", "the indices", indices);
  if (table.dim() != 2) fail("embedding", "the table must be [rows, features], but has shape {}", table.shape());
  return composite("index_select", {table, indices}, 0, [&] {
    Shape shape = indices.shape();
    shape.push_back(table.size(1));
    return index_select(table, 0, indices.flatten()).reshape(shape);
  });
}

}  // namespace spool
