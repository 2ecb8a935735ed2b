#include "src/ops/copy.h"

#include "src/core/node.h"
#include "src/core/staging.h"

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
    .kernel = [](const Launch& launch) { launch.backend.copy(launch.inputs[0], launch.outputs[0]); },
    .gradient = [](const Saved& saved) -> Tensors { return {saved.grad()}; },
};

struct Transfer {
  Device from;
  Device to;
};

void transfer_kernel(const Launch& launch) {
  const auto [from, to] = launch.attributes.as<Transfer>();
  Backend& origin = backend_of(from);
  const View& out = launch.outputs[0];
  const Staged dense = Staged::input(origin, launch.inputs[0], out.dtype, memory_order(out.shape, out.strides));
  const View& source = dense.view();
  if (from == Device::cpu()) {
    launch.backend.upload(source.data, out.data, out.dense_bytes());
  } else if (to == Device::cpu()) {
    origin.download(source.data, out.data, out.dense_bytes());
  } else {
    const Buffer on_host(cpu_backend().allocator(), out.dense_bytes());
    origin.download(source.data, on_host.data(), out.dense_bytes());
    launch.backend.upload(on_host.data(), out.data, out.dense_bytes());
  }
}

constexpr Op kTransfer{
    .name = "transfer",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      return {blank(call.op.name, x.shape(), x.dtype(), call.attributes.as<Transfer>().to, memory_order(x))};
    },
    .kernel = transfer_kernel,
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
  return result;
}

}  // namespace spool
