#include "src/ops/indexing/indexing.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/ir/reducer_identity.h"
#include "src/ops/attributes.h"
#include "src/ops/checks.h"
#include "src/ops/layout/padding.h"

namespace spool {
namespace {

/// Inputs: the table, the index and the values.
template <bool kOverwrites>
constexpr Op kScatterInPlace{
    .name = kOverwrites ? "index_copy_" : "scatter_add_",
    .shape = [](const Call& call) -> Tensors { return {call.inputs[0]}; },
    .kernel =
        [](const Launch& launch) {
          if (launch.inputs[2].shape.numel() == 0) return;
          launch.emit(ir::Scatter{launch.outputs[0], launch.attributes.as<int>(), launch.inputs[1], launch.inputs[2],
                                  Reducer::sum, kOverwrites});
        },
};

constexpr Op kGather{
    .name = "gather",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const Tensor& index = call.inputs[1];
      return {call.result(index.shape(), x.dtype(), memory_order(x))};
    },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Gather{launch.inputs[0], launch.attributes.as<int>(), launch.inputs[1], launch.outputs[0]});
        },
    .saves = {.inputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      const int axis = saved.attributes().as<int>();
      return {scatter_sum(saved.grad(), axis, saved.input(1), saved.input_shape()[axis])};
    },
    .add_gradient =
        [](const Saved& saved, const Tensor& total) {
          apply(kScatterInPlace<false>, {total, saved.input(1), saved.grad()}, saved.attributes());
        },
    .index_input = [](const Call& call) { return IndexInput{1, call.inputs[0].size(call.attributes.as<int>())}; },
};

struct Scatter {
  int axis;
  int64_t size;
  Reducer reducer;
};

constexpr Op kScatter{
    .name = "scatter_fold",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& values = call.inputs[0];
      const auto& settings = call.attributes.as<Scatter>();
      Shape shape = values.shape();
      shape[settings.axis] = settings.size;
      const Tensor& index = call.inputs[1];
      return {call.result(shape, values.dtype(),
                          memory_order(repeats_elements(index.shape(), index.strides()) ? values : index))};
    },
    .kernel =
        [](const Launch& launch) {
          const View& values = launch.inputs[0];
          const auto [axis, size, reducer] = launch.attributes.as<Scatter>();
          launch.sink.fill(launch.outputs[0], reduction_identity(reducer, values.dtype));
          if (values.shape.numel() > 0)
            launch.emit(ir::Scatter{launch.outputs[0], axis, launch.inputs[1], values, reducer});
        },
    .saves = {.inputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      const auto [axis, size, reducer] = saved.attributes().as<Scatter>();
      if (reducer != Reducer::sum) fail("scatter", "only a sum has a gradient");
      return {gather(saved.grad(), axis, saved.input(1))};
    },
    .index_input = [](const Call& call) { return IndexInput{1, call.attributes.as<Scatter>().size}; },
};

/// Checks an index against the tensor that it points into, and resolves the axis.
int checked_axis(std::string_view op, const Tensor& x, int axis, const Tensor& index) {
  axis = resolve_axis(op, axis, x.dim());
  require_indices(op, "the index", index);
  for (int other = 0; other < x.dim(); ++other) {
    if (index.dim() != x.dim() || (other != axis && index.size(other) > x.size(other))) {
      fail(op, "the index {} must fit within {} on every axis but {}", index.shape(), x.shape(), axis);
    }
  }
  return axis;
}

/// A scatter's source, as a tensor like `x` in the index's shape.
Tensor checked_source(std::string_view op, const Tensor& x, const Tensor& index, const Operand& source) {
  const Tensor& values = source.tensor();
  if (const auto& number = values.impl().literal)
    return full({}, *number, {x.dtype(), x.device()}).expand(index.shape());
  require_same_dtype(op, x, values);
  if (!broadcasts_to(values.shape(), index.shape())) {
    fail(op, "the source {} does not broadcast to the index {}", values.shape(), index.shape());
  }
  return at_every_size(values.shape() == index.shape()) ? values : values.expand(index.shape());
}

/// Pads `part` at its ends, to the shape of `x` on every axis but one.
Tensor widened(const Tensor& part, const Tensor& x, int axis, Number value) {
  Margins margins;
  for (int other = 0; other < x.dim(); ++other)
    margins.set(other, 0, other == axis ? 0 : x.size(other) - part.size(other));
  return pad(part, margins, value);
}

/// A vector of positions along an axis, as an index for every element of `shape`.
Tensor spread(std::string_view op, const Tensor& index, int axis, Shape shape) {
  require_indices(op, "the index", index);
  if (index.dim() != 1) fail(op, "the index must have one axis, but has shape {}", index.shape());
  shape[resolve_axis(op, axis, shape.size())] = index.numel();
  return index.reshape(along_axis(resolve_axis(op, axis, shape.size()), shape.size(), index.numel())).expand(shape);
}

Tensor set_positions(const Tensor& x) {
  const Tensor flags = x.to(Device::cpu()).contiguous();
  const bool* flag = flags.data<bool>();
  const int64_t count = std::count(flag, flag + flags.numel(), true);
  std::vector<int64_t> found;
  found.reserve(count * x.dim());
  std::array<int64_t, kMaxRank> position{};
  const Shape& shape = x.shape();
  for (const bool is_set : std::span(flag, flags.numel())) {
    if (is_set) found.insert(found.end(), position.begin(), position.begin() + shape.size());
    for (int axis = shape.size() - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) position[axis] = 0;
  }
  return tensor(found, {count, x.dim()}, {.device = x.device()});
}

}  // namespace

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  axis = checked_axis("gather", x, axis, index);
  Tensor table = x;
  for (int other = 0; other < x.dim(); ++other) {
    if (other == axis || at_every_size(index.size(other) == x.size(other))) continue;
    table = table.slice(other, 0, index.size(other));
  }
  return apply(kGather, {table, index}, axis);
}

Tensor scatter_fold(const Tensor& values, int axis, const Tensor& index, int64_t size, Reducer reducer) {
  const Tensor wide = values.to(arithmetic_type(values.dtype()));
  if (size == 0 && index.numel() > 0) fail("scatter", "axis {} is empty, so every index is out of range", axis);
  return apply(kScatter, {wide, index}, Scatter{axis, size, reducer});
}

Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, int64_t size) {
  return scatter_fold(values, axis, index, size, Reducer::sum).to(values.dtype());
}

Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index, const Operand& source, Reducer reducer) {
  axis = checked_axis("scatter", x, axis, index);
  const Tensor values = checked_source("scatter", x, index, source);
  return composite(reducer == Reducer::sum ? "scatter_add" : "scatter_reduce", {x, index, values}, axis, [&] {
    const Tensor folds = widened(scatter_fold(values, axis, index, x.size(axis), reducer), x, axis,
                                 reduction_identity(reducer, arithmetic_type(x.dtype())));
    if (reducer == Reducer::max) return maximum(x, folds).to(x.dtype());
    if (reducer == Reducer::min) return minimum(x, folds).to(x.dtype());
    return (reducer == Reducer::sum ? x + folds : x * folds).to(x.dtype());
  });
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Operand& source) {
  return scatter_reduce(x, axis, index, source, Reducer::sum);
}

Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Operand& source) {
  axis = checked_axis("scatter", x, axis, index);
  const Tensor values = checked_source("scatter", x, index, source);
  return composite("scatter", {x, index, values}, axis, [&] {
    // Each place finds the last position that points to it, so the result does not depend on which thread comes first.
    const Tensor positions = spread("scatter", arange(index.size(axis), {.device = x.device()}), axis, index.shape());
    const Tensor last = scatter_fold(positions, axis, index, x.size(axis), Reducer::max);
    const Tensor taken =
        index.size(axis) == 0 ? sum(values, axis, {.keepdim = true}) : gather(values, axis, maximum(last, 0));
    return where(widened(last, x, axis, -1) < 0, x, widened(taken, x, axis, 0)).to(x.dtype());
  });
}

Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  return scatter(x, axis, spread("index_copy", index, axis, x.shape()), source);
}

void write_rows(const Tensor& table, const Tensor& rows, const Tensor& values) {
  const LazyMode* lazy = LazyMode::active();
  if (backend_of(table.device()).traits.scatters_cheaply && (lazy == nullptr || lazy->keeps_devices())) {
    apply(kScatterInPlace<true>, {table, spread("index_copy_", rows, 0, table.shape()), values}, 0);
  } else {
    table.copy_(index_copy(table, 0, rows, values));
  }
}

Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  return scatter_add(x, axis, spread("index_add", index, axis, x.shape()), source);
}

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  axis = resolve_axis("index_select", axis, x.dim());
  return composite("index_select", {x, index}, axis,
                   [&] { return gather(x, axis, spread("index_select", index, axis, x.shape())); });
}

Tensor take(const Tensor& x, int axis, const Tensor& indices) {
  return composite("index_select", {x, indices}, axis, [&] {
    Shape shape = x.shape();
    shape.erase(axis);
    for (int each = 0; each < indices.dim(); ++each) shape.insert(axis + each, indices.size(each));
    return index_select(x, axis, indices.flatten()).reshape(shape);
  });
}

Tensor flat_index(const Shape& shape, const Tensors& indices) {
  if (indices.empty() || std::ssize(indices) > shape.size())
    fail("index", "{} indices do not fit {}", indices.size(), shape);
  Tensor flat;
  for (int axis = 0; const Tensor& each : indices) {
    require_indices("index", "an index", each);
    // Looking each one up checks its range.
    const Tensor checked = take(arange(shape[axis], {.device = each.device()}), 0, each);
    flat = flat.defined() ? flat * shape[axis] + checked : checked;
    ++axis;
  }
  return flat;
}

Tensor index(const Tensor& x, const Tensors& indices) {
  const Tensor flat = flat_index(x.shape(), indices);
  return take(x.flatten(0, static_cast<int>(indices.size()) - 1), 0, flat);
}

Tensor one_hot(const Tensor& indices, int64_t classes) {
  if (classes < 1) fail("one_hot", "the number of classes must be positive, but is {}", classes);
  require_indices("one_hot", "the indices", indices);
  const Tensor all = arange(classes, {.device = indices.device()});
  return (take(all, 0, indices).unsqueeze(-1) == all).to(DType::i64);
}

Tensor nonzero(const Tensor& x) {
  const Tensor flags = x != 0;
  ExportMode* exporter = ExportMode::active();
  return composite("nonzero", {flags}, {}, [&] {
    const auto count = exporter != nullptr && skips_kernels() ? exporter->guess_count(flags) : std::nullopt;
    return count ? without_values(blank("nonzero", {*count, x.dim()}, DType::i64, x.device())) : set_positions(flags);
  });
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  if (mask.dtype() != DType::boolean) fail("masked_select", "the mask must be boolean, not {}", mask.dtype());
  const Shape shape = broadcast_shapes("masked_select", x.shape(), mask.shape());
  return index_select(x.expand(shape).flatten(), 0, nonzero(mask.expand(shape).flatten()).flatten());
}

Tensor embedding(const Tensor& indices, const Tensor& table) {
  require_indices("embedding", "the indices", indices);
  if (table.dim() != 2) fail("embedding", "the table must be [rows, features], but has shape {}", table.shape());
  return take(table, 0, indices);
}

}  // namespace spool
