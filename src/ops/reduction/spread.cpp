#include "src/ops/reduction/spread.h"

#include <limits>

#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"

// One pass sums the squares three times: as they are, magnified and shrunk. The plain sum then shows which of the three
// lost nothing to overflow or underflow. The idea is that of Blue's norm (1978).

namespace spool {
namespace {

struct Scaling {
  double factor;       ///< A power of two, so that scaling rounds nothing.
  double least_exact;  ///< Squares that underflowed could matter to a plain sum below this.
};

constexpr Scaling scaling_for(DType arithmetic) {
  return arithmetic == DType::f32 ? Scaling{0x1p90, 0x1p-70} : Scaling{0x1p600, 0x1p-900};
}

/// Subtracting 0 would flush a subnormal.
template <bool kCenters, class T>
T centered(const T& value, const T& mean) {
  return kCenters ? value - mean : value;
}

template <bool kCenters>
const Program& squaring_program() {
  return program_of<4>([](Value value, Value mean, Value up, Value down) {
    const Value distance = centered<kCenters>(value, mean);
    return std::array{square(distance), square(distance * up), square(distance * down)};
  });
}

template <bool kTakesRoot>
const Program& finishing_program() {
  return program_of<6>([](Value plain, Value magnified, Value shrunk, Value factor, Value least, Value divisor) {
    const Value overflowed = plain == std::numeric_limits<double>::infinity();
    const Value scaled = where(overflowed, shrunk, where(plain < least, magnified, plain)) / divisor;
    const Value unit = where(overflowed, factor, where(plain < least, 1 / factor, 1));
    return kTakesRoot ? sqrt(scaled) * unit : scaled * unit * unit;
  });
}

// Outputs: the result and, if it centers, the mean.
void spread_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const auto& [reduced, centers, takes_root, divisor] = launch.attributes.as<Spread>();
  const View& x = launch.inputs[0];
  const View out = launch.outputs[0].reshape(reduced_shape(x.shape, reduced.axes, true));
  const View center = centers ? launch.outputs[1] : View::of(0);
  if (centers) {
    // In f64 the sum does not overflow, and equal values have exactly their own value as their mean.
    sink.emit(ir::Reduction{{Program::identity(), DType::f64, x.shape, {x, center}},
                            Reducer::sum,
                            1 / static_cast<double>(reduced_count(x.shape, reduced.axes))});
  }
  const auto [factor, least_exact] = scaling_for(out.dtype);
  const View plain = sink.scratch(out.dtype, out.shape);
  const View magnified = sink.scratch(out.dtype, out.shape);
  const View shrunk = sink.scratch(out.dtype, out.shape);
  const Views summed{x, center, View::of(factor), View::of(1 / factor), plain, magnified, shrunk};
  sink.emit(ir::Reduction{{centers ? squaring_program<true>() : squaring_program<false>(), out.dtype, x.shape, summed},
                          Reducer::sum});
  const Views finished{plain, magnified, shrunk, View::of(factor), View::of(least_exact), View::of(divisor), out};
  sink.emit(ir::Pointwise{takes_root ? finishing_program<true>() : finishing_program<false>(), DType::f64, out.shape,
                          finished});
}

template <bool kCenters>
Tensors spread_gradient(const Saved& saved) {
  const auto& settings = saved.attributes().as<Spread>();
  const Shape kept = reduced_shape(saved.input_shape(), settings.reduced.axes, true);
  const Tensor grad =
      saved.grad().reshape(kept) / (static_cast<double>(settings.divisor) / (settings.takes_root ? 1 : 2));
  const Operand center = kCenters ? Operand(saved.output(1)) : Operand(0);
  if (!settings.takes_root) {
    const auto of_square = [](auto x, auto mean, auto g) { return g * centered<kCenters>(x, mean); };
    return {fuse_to(saved.input_dtype(), of_square, saved.input(), center, grad)};
  }
  const auto of_root = [](auto x, auto mean, auto g, auto y) {
    return where(y == 0, 0, g * (centered<kCenters>(x, mean) / y));
  };
  return {fuse_to(saved.input_dtype(), of_root, saved.input(), center, grad, saved.output().reshape(kept))};
}

Tensor decomposition(const Tensor& x, const Spread& settings) {
  const auto& [axes, keepdim] = settings.reduced;
  const Tensor wide = with_room_for_powers(x);
  Tensor result = sum_of_squares(settings.centers ? wide - mean(wide, axes, {.keepdim = true}) : wide, axes, {keepdim});
  if (settings.centers) result = result / settings.divisor;
  return (settings.takes_root ? root(result, 2) : result).to(arithmetic_type(x.dtype()));
}

constexpr Op kSpread{
    .name = "spread",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto& settings = call.attributes.as<Spread>();
      const auto result = [&](bool keepdim) {
        return call.result(reduced_shape(x.shape(), settings.reduced.axes, keepdim), arithmetic_type(x.dtype()));
      };
      return {result(settings.reduced.keepdim), settings.centers ? result(true) : Tensor()};
    },
    .kernel = spread_kernel,
    .saves = {.inputs = 0b1, .outputs = 0b11},
    .gradient =
        [](const Saved& saved) {
          return saved.attributes().as<Spread>().centers ? spread_gradient<true>(saved) : spread_gradient<false>(saved);
        },
    .decomposition = [](const Call& call) -> Tensors {
      return {decomposition(call.inputs[0], call.attributes.as<Spread>())};
    },
    .differentiable_outputs = 1,
};

}  // namespace

Tensor spread(const Tensor& x, const Spread& settings) {
  return x.numel() == 0 ? decomposition(x, settings) : apply(kSpread, {x}, settings);
}

Tensor with_room_for_powers(const Tensor& x) {
  return ExportMode::active() != nullptr ? at_least_f32(x) : x.to(DType::f64);
}

Tensor root(const Tensor& x, double degree) { return where(x == 0, 0, pow(where(x == 0, 1, x), 1 / degree)); }

}  // namespace spool
