#include "spool/ops/normalization.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"

namespace spool {
namespace {

Tensors softmax_shape(const Call& call) {
  const Tensor& x = call.inputs[0];
  require_floating(call.op.name, x);
  return {call.result(x.shape(), x.dtype(), memory_order(x))};
}

template <bool kLogarithm>
void softmax_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const View& x = launch.inputs[0];
  const DType arithmetic = arithmetic_type(x.dtype);
  Shape reduced = x.shape;
  reduced[launch.attributes.as<int>()] = 1;
  const View peaks = sink.scratch(arithmetic, reduced, memory_order(x.shape, x.strides));
  const View totals = sink.scratch(arithmetic, reduced, memory_order(x.shape, x.strides));

  const Program& exponential = program_of<2>([](Value value, Value peak) { return exp(value - peak); });
  sink.emit(ir::Reduction{{Program::identity(), arithmetic, x.shape, {x, peaks}}, Reducer::max});
  if (const View& out = launch.outputs[0]; !kLogarithm && out.dtype == arithmetic) {
    // The result can hold the exponentials meanwhile, which spares computing them again.
    const auto twice = [](Value value, Value peak) {
      const Value power = exp(value - peak);
      return std::array{power, power};
    };
    sink.emit(ir::Reduction{{program_of<2>(twice), arithmetic, x.shape, {x, peaks, out, totals}}, Reducer::sum, 1, 1});
    return sink.map(Program::of(Formula::divide), {out, totals, out});
  }
  sink.emit(ir::Reduction{{exponential, arithmetic, x.shape, {x, peaks, totals}}, Reducer::sum});
  if (kLogarithm) sink.map(Program::of(Formula::log), {totals, totals});
  const auto normalize = [](Value value, Value peak, Value total) {
    return kLogarithm ? value - peak - total : exp(value - peak) / total;
  };
  sink.map(program_of<3>(normalize), {x, peaks, totals, launch.outputs[0]});
}

constexpr Op kSoftmax{
    .name = "softmax",
    .shape = softmax_shape,
    .kernel = softmax_kernel<false>,
    .saves = kSavesOutput,
    .gradient = [](const Saved& saved) -> Tensors {
      const Tensor overlap = sum_of_products(saved.grad(), saved.output(), saved.attributes().as<int>());
      const auto rule = [](auto g, auto y, auto total) { return y * (g - total); };
      return {fuse_to(saved.input_dtype(), rule, saved.grad(), saved.output(), overlap)};
    },
    .has_row_kernels = true,
};

constexpr Op kLogSoftmax{
    .name = "log_softmax",
    .shape = softmax_shape,
    .kernel = softmax_kernel<true>,
    .saves = kSavesOutput,
    .gradient = [](const Saved& saved) -> Tensors {
      const Tensor sums = sum(at_least_f32(saved.grad()), saved.attributes().as<int>(), {.keepdim = true});
      const auto rule = [](auto g, auto y, auto total) { return g - exp(y) * total; };
      return {fuse_to(saved.input_dtype(), rule, saved.grad(), saved.output(), sums)};
    },
    .has_row_kernels = true,
};

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  return apply(kSoftmax, {for_statistics(x)}, resolve_axis("softmax", axis, x.dim()));
}

Tensor log_softmax(const Tensor& x, int axis) {
  return apply(kLogSoftmax, {for_statistics(x)}, resolve_axis("log_softmax", axis, x.dim()));
}

}  // namespace spool
