#include "src/ops/matmul/integer_matmul.h"

#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/matmul.h"
#include "src/dispatch/lazy_mode.h"
#include "src/dispatch/op.h"
#include "src/ir/staging.h"
#include "src/runtime/devices.h"

namespace spool {
namespace {

/// Its inputs are those of the kernel, but the first may have any leading axes.
constexpr Op kIntegerMatmul{
    .name = "integer_matmul",
    .shape = [](const Call& call) -> Tensors {
      Shape shape = call.inputs[0].shape();
      shape.back() = call.inputs[1].size(1);
      return {call.result(shape, DType::i32)};
    },
    .kernel =
        [](const Launch& launch) {
          const std::span<const View> in = launch.inputs;
          const int64_t rows = in[0].shape.numel() / in[1].shape[0];
          launch.emit(ir::IntegerMatmul{reshaped_input(launch.sink, in[0], {rows, in[1].shape[0]}), in[1], in[2], in[3],
                                        launch.outputs[0].reshape({rows, in[1].shape[1]})});
        },
    .packed_inputs = 0b10,
};

bool suits_kernel(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  const auto are_bytes = [](const Tensor& values, const Tensor& zero) {
    return (values.dtype() == DType::u8 || values.dtype() == DType::i8) && zero.dtype() == values.dtype();
  };
  return runs_where_it_is() && backend_of(a.device()).traits.multiplies_integers && are_bytes(a, a_zero) &&
         are_bytes(b, b_zero) && a.dim() > 0 && b.dim() == 2 && a.size(-1) == b.size(0) && b.numel() > 0 &&
         a_zero.dim() == 0 && broadcasts_to(b_zero.shape(), {1, b.size(1)});
}

Tensor made_unsigned(const Tensor& x) { return x.dtype() == DType::u8 ? x : (x.to(DType::i16) + 128).to(DType::u8); }

}  // namespace

Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  if (!a_zero.defined()) return integer_matmul(a, zeros({}, {a.dtype(), a.device()}), b, b_zero);
  if (!b_zero.defined()) return integer_matmul(a, a_zero, b, zeros({}, {b.dtype(), b.device()}));
  // f64 holds integers exactly up to 2^53.
  if (!suits_kernel(a, a_zero, b, b_zero))
    return matmul(a.to(DType::f64) - a_zero, b.to(DType::f64) - b_zero).to(DType::i32);
  return apply(kIntegerMatmul, {made_unsigned(a), b, made_unsigned(a_zero), b_zero.flatten().expand({b.size(1)})});
}

}  // namespace spool
