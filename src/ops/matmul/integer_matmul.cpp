#include "src/ops/matmul/integer_matmul.h"

#include <tuple>

#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/matmul.h"
#include "src/dispatch/lazy_mode.h"
#include "src/dispatch/node.h"
#include "src/ir/staging.h"
#include "src/ops/checks.h"
#include "src/runtime/devices.h"

namespace spool {
namespace {

/// Its inputs are those of the kernel, but the first may have any leading axes.
constexpr Op kIntegerMatmul{
    .name = "integer_matmul",
    .shape = [](const Call& call) -> Tensors {
      Shape shape = call.inputs[0].shape();
      shape.back() = call.inputs[1].size(1);
      return {call.result(shape, call.inputs[4].defined() ? DType::f32 : DType::i32)};
    },
    .kernel =
        [](const Launch& launch) {
          const std::span<const View> in = launch.inputs;
          const int64_t rows = in[0].shape.numel() / in[1].shape[0];
          launch.emit(ir::IntegerMatmul{reshaped_input(launch.sink, in[0], {rows, in[1].shape[0]}), in[1], in[2], in[3],
                                        in[4], in[5], launch.outputs[0].reshape({rows, in[1].shape[1]})});
        },
    .packed_inputs = 0b10,
};

void quantize_kernel(const Launch& launch) {
  const auto [x, values, scale, zero_point] =
      std::tie(launch.inputs[0], launch.outputs[0], launch.outputs[1], launch.outputs[2]);
  if (x.shape.numel() == 0) return launch.sink.map(Program::identity(2), {View::of(1), View::of(0), scale, zero_point});
  const View above = launch.sink.scratch(DType::f32, {});
  const View below = launch.sink.scratch(DType::f32, {});
  const Program& both_ways = program_of<1>([](Value value) { return std::array{value, -value}; });
  launch.emit(ir::Reduction{{both_ways, DType::f32, x.shape, {x, above, below}}, Reducer::max});

  const auto steps = [](Value high, Value low) {
    const Value range = maximum(high, 0) + maximum(low, 0);
    const Value size = where(range == 0, 1, range / 255);
    return std::array{size, minimum(round(maximum(low, 0) / size), 255)};
  };
  launch.emit(ir::Pointwise{program_of<2>(steps), DType::f32, {}, {above, below, scale, zero_point}});
  const auto rounded = [](Value value, Value size, Value zero) {
    return minimum(maximum(round(value / size) + zero, 0), 255);
  };
  launch.emit(ir::Pointwise{program_of<3>(rounded), DType::f32, x.shape, {x, scale, zero_point, values}});
}

constexpr Op kQuantize{
    .name = "quantize",
    .shape = [](const Call& call) -> Tensors {
      return {call.result(call.inputs[0].shape(), DType::u8), call.result({}, DType::f32), call.result({}, DType::u8)};
    },
    .kernel = quantize_kernel,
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

Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero,
                      const Rescaling& rescaling) {
  if (!a_zero.defined()) return integer_matmul(a, zeros({}, {a.dtype(), a.device()}), b, b_zero, rescaling);
  if (!b_zero.defined()) return integer_matmul(a, a_zero, b, zeros({}, {b.dtype(), b.device()}), rescaling);
  const auto& [scale, bias] = rescaling;
  const auto by_column = [&](const Tensor& x) {
    return !x.defined() || x.shape() == Shape{b.size(1)} ? x : x.flatten().expand({b.size(1)});
  };
  const auto fits_kernel = [&](const Tensor& x) {
    return !x.defined() ||
           (x.dtype() == DType::f32 && broadcasts_to(x.shape(), {b.size(1)}) && !needs_history({&x, 1}));
  };
  if (suits_kernel(a, a_zero, b, b_zero) && fits_kernel(scale) && fits_kernel(bias))
    return apply(kIntegerMatmul,
                 {made_unsigned(a), b, made_unsigned(a_zero), by_column(b_zero), by_column(scale), by_column(bias)});

  // f64 holds integers exactly up to 2^53.
  if (!scale.defined()) return matmul(a.to(DType::f64) - a_zero, b.to(DType::f64) - b_zero).to(DType::i32);
  const Tensor scaled = integer_matmul(a, a_zero, b, b_zero).to(DType::f32) * scale;
  return bias.defined() ? scaled + bias : scaled;
}

Quantized quantize_dynamically(const Tensor& x) {
  require_floating("quantize", x);
  const Tensors results = run_op(kQuantize, {&x, 1});
  return {results[0], results[1], results[2]};
}

}  // namespace spool
