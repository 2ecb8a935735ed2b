#include "spool/ops/matmul.h"

#include "spool/ops/reduction.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/ir/staging.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"

namespace spool {
namespace {

void multiply(KernelSink& sink, const View& a, const View& b, const View& bias, const View& out) {
  if (a.shape.back() > 0) return sink.emit(ir::Matmul{a, b, bias, out});
  sink.copy(bias.present() ? bias : View::of(0), out);
}

Tensor plain_matmul(const Tensor& a, const Tensor& b);

/// Of two matrices, or two equal batches of them.
constexpr Op kMatmul{
    .name = "matmul",
    .shape = [](const Call& call) -> Tensors {
      Shape shape = call.inputs[0].shape();
      shape.back() = call.inputs[1].size(-1);
      return {call.result(shape, call.inputs[0].dtype())};
    },
    .kernel =
        [](const Launch& launch) { multiply(launch.sink, launch.inputs[0], launch.inputs[1], {}, launch.outputs[0]); },
    .saves = kSavesOtherFactor,
    .gradient = [](const Saved& saved) -> Tensors {
      return {saved.wants(0) ? plain_matmul(saved.grad(), saved.input(1).transpose(-2, -1)) : Tensor(),
              saved.wants(1) ? plain_matmul(saved.input(0).transpose(-2, -1), saved.grad()) : Tensor()};
    },
    .packed_inputs = 0b10,
};

Tensor plain_matmul(const Tensor& a, const Tensor& b) { return apply(kMatmul, {a, b}); }

/// The shape of a tensor seen as a matrix whose rows are its last axis.
Shape as_rows(const Shape& shape) {
  Shape leading = shape;
  leading.erase(shape.size() - 1);
  return {leading.numel(), shape.back()};
}

Tensor as_rows(const Tensor& x) { return x.reshape(as_rows(x.shape())); }

Tensors linear_shape(const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& weight = call.inputs[1];
  require_floating("linear", x);
  require_same_dtype("linear", x, weight);
  require_same_dtype("linear", x, call.inputs[2]);
  if (x.dim() == 0 || weight.dim() != 2 || x.size(-1) != weight.size(1)) {
    fail("linear", "the input {} does not fit the weight {}, which is [out, in]", x.shape(), weight.shape());
  }
  require_shape("linear", "the bias", call.inputs[2], {weight.size(0)});
  Shape shape = x.shape();
  shape.back() = weight.size(0);
  return {call.result(shape, x.dtype())};
}

void linear_kernel(const Launch& launch) {
  const View& x = launch.inputs[0];
  const View& out = launch.outputs[0];
  multiply(launch.sink, reshaped_input(launch.sink, x, as_rows(x.shape)), launch.inputs[1].transposed(),
           launch.inputs[2], out.reshape(as_rows(out.shape)));
}

constexpr Op kLinear{
    .name = "linear",
    .shape = linear_shape,
    .kernel = linear_kernel,
    .saves = kSavesOtherFactor,
    .gradient = [](const Saved& saved) -> Tensors {
      const Tensor grad = as_rows(saved.grad());
      return {saved.wants(0) ? plain_matmul(grad, saved.input(1)).reshape(saved.input_shape(0)) : Tensor(),
              saved.wants(1) ? plain_matmul(grad.transpose(0, 1), as_rows(saved.input(0))) : Tensor(),
              saved.wants(2) ? sum(grad, 0) : Tensor()};
    },
    .packed_inputs = 0b10,
};

Shape batch_of(const Tensor& x) { return Shape(std::span(x.shape().begin(), x.dim() - 2)); }

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Tensor broadcast_matmul(const Tensor& a, const Tensor& b) {
  if (a.dim() == 1) return broadcast_matmul(a.unsqueeze(0), b).squeeze(b.dim() == 1 ? 0 : -2);
  if (b.dim() == 1) return broadcast_matmul(a, b.unsqueeze(1)).squeeze(-1);
  const Shape batch = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  const Shape shape = with_matrix(batch, a.size(-2), b.size(-1));
  if (b.dim() == 2) return plain_matmul(as_rows(a), b).reshape(shape);
  // One matrix for a whole batch would get a gradient for each member, unless their columns are taken together.
  const int64_t rows = a.size(-2);
  const int64_t depth = a.size(-1);
  if (batch_of(b).numel() == 1) return plain_matmul(as_rows(a), b.reshape({depth, b.size(-1)})).reshape(shape);
  if (batch_of(a).numel() == 1 && b.size(-1) * (rows + depth) < rows * depth) {
    const Tensor turned = plain_matmul(as_rows(b.transpose(-2, -1)), a.reshape({rows, depth}).transpose(0, 1));
    return turned.reshape(with_matrix(batch, b.size(-1), rows)).transpose(-2, -1).contiguous();
  }
  const auto batched = [&](const Tensor& x) {
    return x.expand(with_matrix(batch, x.size(-2), x.size(-1))).reshape({batch.numel(), x.size(-2), x.size(-1)});
  };
  return plain_matmul(batched(a), batched(b)).reshape(shape);
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  const Tensor a = for_matmul(left);
  const Tensor b = for_matmul(right);
  require_floating("matmul", a);
  require_same_dtype("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0) fail("matmul", "both need at least one axis: {} and {}", a.shape(), b.shape());
  if (a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul", "inner sizes differ: {} and {}", a.shape(), b.shape());
  }
  return composite("matmul", {a, b}, {}, [&] { return broadcast_matmul(a, b); });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return apply(kLinear, {for_matmul(x), for_matmul(weight), for_matmul(bias)});
}

}  // namespace spool
