#include "src/ops/layout/view_history.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "src/dispatch/node.h"
#include "src/ops/layout/copy.h"
#include "src/ops/reduction/reduction.h"

namespace spool {
namespace {

/// Where a view lies in a dense base. Its shape is that of the tensor which stands for it.
struct Region {
  Region(const Tensor& view, const Tensor& base)
      : strides(view.strides()), offset(view.impl().offset - base.impl().offset) {
    for (int position = 0; const int64_t axis : memory_order(base)) order.at(position++) = axis;
  }

  Axes base_order(int rank) const {
    Axes axes;
    while (axes.size() < rank) axes.push_back(order[axes.size()]);
    return axes;
  }

  Strides strides;
  int64_t offset;
  std::array<std::uint8_t, kMaxRank> order = {};
};

Tensor with_part(const Tensor& whole, const Tensor& part, const Attributes& region);

/// Inputs: a tensor like the base, and one like the view.
constexpr Op kPart{
    .name = "view",
    .shape = [](const Call& call) -> Tensors {
      const auto& region = call.attributes.as<Region>();
      return {alias(call.inputs[0], call.inputs[1].shape(), region.strides, region.offset)};
    },
    .gradient = [](const Saved& saved) -> Tensors {
      Shape distinct = saved.output_shape();
      for (int axis = 0; axis < distinct.size(); ++axis) {
        if (saved.attributes().as<Region>().strides[axis] == 0) distinct[axis] = std::min<int64_t>(distinct[axis], 1);
      }
      const Tensor nothing = zeros({}, {saved.grad().dtype(), saved.grad().device()}).expand(saved.input_shape());
      return {with_part(nothing, sum_to(saved.grad(), distinct), saved.attributes())};
    },
};

/// A copy of a tensor like the base, with other values in the region.
constexpr Op kWithPart{
    .name = "write",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& whole = call.inputs[0];
      return {call.result(whole.shape(), whole.dtype(), call.attributes.as<Region>().base_order(whole.dim()))};
    },
    .kernel =
        [](const Launch& launch) {
          const auto& region = launch.attributes.as<Region>();
          const View& out = launch.outputs[0];
          launch.sink.copy(launch.inputs[0], out);
          launch.sink.copy(launch.inputs[1], {out.data + region.offset * size_of(out.dtype), out.dtype,
                                              launch.inputs[1].shape, region.strides});
        },
    .gradient = [](const Saved& saved) -> Tensors {
      const Tensor& grad = saved.grad();
      const Tensor nothing = zeros({}, {grad.dtype(), grad.device()}).expand(saved.input_shape(1));
      const Axes order = saved.attributes().as<Region>().base_order(grad.dim());
      const bool lies_alike = same_addresses(grad.shape(), grad.strides(), dense_strides(grad.shape(), order));
      // In place where nothing else sees it, so that filling a tensor row by row does not cost all of it for each row.
      if (lies_alike && !is_grad_enabled() && is_exclusive(grad)) {
        const Tensor region = apply(kPart, {grad, nothing}, saved.attributes());
        const Tensor part = region.clone();
        region.fill_(0);
        return {grad, part};
      }
      return {saved.wants(0) ? with_part(grad, nothing, saved.attributes()) : Tensor(),
              apply(kPart, {lies_alike ? grad : copy_in_order(grad, order), nothing}, saved.attributes()).clone()};
    },
};

Tensor with_part(const Tensor& whole, const Tensor& part, const Attributes& region) {
  return apply(kWithPart, {whole, part}, region);
}

Tensor base_of(const Tensor& tensor) { return tensor.impl().base ? Tensor(tensor.impl().base) : tensor; }

void refresh_view(const Tensor& view) {
  const Tensor base = base_of(view);
  view.impl().recorded_writes = base.impl().recorded_writes;
  attach_history({kPart, std::array{base, alias(view)}, Region(view, base), base.device()}, {&view, 1});
}

}  // namespace

void require_recordable_write(std::string_view op, const Tensor& target) {
  const Tensor base = base_of(target);
  if (base.impl().is_untracked_view ||
      !same_addresses(base.shape(), base.strides(), dense_strides(base.shape(), memory_order(base)))) {
    fail(op,
         "cannot record a write through a view that was detached or taken under NoGrad; write `a = a + b` instead of "
         "`a += b`, or use NoGrad if the write needs no gradient");
  }
}

void record_write(const Tensor& target, const Tensor& values) {
  if (!is_floating(target.dtype())) return;
  const Tensor base = base_of(target);
  attach_history({kWithPart, std::array{base, values}, Region(target, base), base.device()}, {&base, 1});
  count_recorded_write(base);
}

void count_recorded_write(const Tensor& base) {
  ++base.impl().recorded_writes;
  base.impl().refresh_view = refresh_view;
}

}  // namespace spool
