#include <limits>

#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"
#include "src/ops/reduction/spread.h"

// In units of the largest element, no power overflows, and those that underflow do not matter.

namespace spool {
namespace {

struct PNorm {
  ReducedAxes reduced;
  double p;
};

constexpr auto kUnit = [](auto peak) {
  return where(0 < peak, where(peak < std::numeric_limits<double>::infinity(), peak, 1), 1);
};

void p_norm_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const auto& [reduced, p] = launch.attributes.as<PNorm>();
  const View& x = launch.inputs[0];
  const View out = launch.outputs[0].reshape(reduced_shape(x.shape, reduced.axes, true));
  const View unit = sink.scratch(out.dtype, out.shape);
  const View total = sink.scratch(out.dtype, out.shape);
  sink.emit(ir::Reduction{{Program::of(Formula::abs), out.dtype, x.shape, {x, unit}}, Reducer::max});
  sink.map(program_of<1>(kUnit), {unit, unit});
  const Program& power =
      program_of<3>([](Value value, Value size, Value degree) { return pow(abs(value) / size, degree); });
  sink.emit(ir::Reduction{{power, out.dtype, x.shape, {x, unit, View::of(p), total}}, Reducer::sum});
  const Program& finish = program_of<3>([](Value sum, Value size, Value degree) { return pow(sum, degree) * size; });
  sink.emit(ir::Pointwise{finish, DType::f64, out.shape, {total, unit, View::of(1 / p), out}});
}

constexpr Op kPNorm{
    .name = "p_norm",
    .shape = [](const Call& call) -> Tensors {
      const auto& [axes, keepdim] = call.attributes.as<PNorm>().reduced;
      return {
          call.result(reduced_shape(call.inputs[0].shape(), axes, keepdim), arithmetic_type(call.inputs[0].dtype()))};
    },
    .kernel = p_norm_kernel,
    .saves = {.inputs = 0b1, .outputs = 0b1},
    .gradient = [](const Saved& saved) -> Tensors {
      const auto& [reduced, p] = saved.attributes().as<PNorm>();
      const Shape kept = reduced_shape(saved.input_shape(), reduced.axes, true);
      const auto rule = [](auto x, auto g, auto y, auto degree) {
        return where(x == 0, 0, where(x < 0, -g, g) * pow(abs(x) / y, degree));
      };
      return {fuse_to(saved.input_dtype(), rule, saved.input(), saved.grad().reshape(kept),
                      saved.output().reshape(kept), p - 1)};
    },
    .decomposition = [](const Call& call) -> Tensors {
      const auto& [reduced, p] = call.attributes.as<PNorm>();
      const Tensor sizes = abs(at_least_f32(call.inputs[0]));
      const Tensor unit = kUnit(max(detach(sizes), reduced.axes, {.keepdim = true}));
      const Tensor result = root(sum(pow(sizes / unit, p), reduced.axes, {reduced.keepdim}), p);
      return {result * unit.reshape(result.shape())};
    },
};

}  // namespace

Tensor p_norm(const Tensor& x, const ReducedAxes& reduced, double p) { return apply(kPNorm, {x}, PNorm{reduced, p}); }

}  // namespace spool
