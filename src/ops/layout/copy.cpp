#include "src/ops/layout/copy.h"

#include "src/dispatch/node.h"
#include "src/ops/attributes.h"

namespace spool {
namespace {

struct Copy {
  DType dtype;
  Axes order;
};

constexpr Op kCopy{
    .name = "copy",
    .shape = [](const Call& call) -> Tensors {
      const auto& [dtype, order] = call.attributes.as<Copy>();
      return {call.result(call.inputs[0].shape(), dtype, order)};
    },
    .kernel = [](const Launch& launch) { launch.sink.copy(launch.inputs[0], launch.outputs[0]); },
    .gradient = [](const Saved& saved) -> Tensors { return {saved.grad()}; },
};

constexpr Op kTransfer{
    .name = "transfer",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      return {blank(call.op.name, x.shape(), x.dtype(), call.attributes.as<Transfer>().to, memory_order(x))};
    },
    .kernel =
        [](const Launch& launch) {
          launch.emit(
              ir::Transfer{&backend_of(launch.attributes.as<Transfer>().from), launch.inputs[0], launch.outputs[0]});
        },
    .gradient = [](const Saved& saved) -> Tensors { return {saved.grad().to(saved.input_device())}; },
};

constexpr Op kDetach{
    .name = "detach",
    .shape = [](const Call& call) -> Tensors { return {alias(call.inputs[0])}; },
};

}  // namespace

Tensor copy_in_order(const Tensor& x, const Axes& order) { return apply(kCopy, {x}, Copy{x.dtype(), order}); }

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : apply(kCopy, {*this}, Copy{dtype, memory_order(*this)});
}

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : apply(kTransfer, {*this}, Transfer{this->device(), device});
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : copy_in_order(*this, all_axes(dim())); }

Tensor Tensor::clone() const { return copy_in_order(*this, memory_order(*this)); }

Tensor detach(const Tensor& x) { return apply(kDetach, {x}); }

Tensor parameter(const Tensor& initial) {
  if (!is_floating(initial.dtype())) fail("parameter", "must be floating-point, not {}", initial.dtype());
  Tensor result = detach(initial).clone();
  result.impl().is_parameter = true;
  result.impl().storage->is_weight = true;
  return result;
}

}  // namespace spool
