#include "kernels/cuda/samples.h"

namespace spool::cuda {

View Samples::blank(DType dtype, const Shape& shape, const Axes& order) {
  return runner_.scratch(dtype, shape, order.empty() ? all_axes(shape.size()) : order);
}

View Samples::random(DType dtype, const Shape& shape, double bound, const Axes& order) {
  const View values = blank(dtype, shape, order);
  Runner own(runner_.backend());
  const View uniform = own.scratch(DType::f32, {shape.numel()});
  own.emit(ir::Random{View::of(++seed_), View::of(0), uniform});
  own.map(program_of<2>([](Value each, Value most) { return (each * 2 - 1) * most; }),
          {uniform, View::of(bound), View::dense(values.data, dtype, {shape.numel()})});
  return values;
}

bool Samples::agree(const Context& context, const View& actual, const View& expected, bool is_exact_f32) {
  const View largest = blank(DType::f64, {2});
  const Views operands{actual, expected, largest.select(0, 0), largest.select(0, 1)};
  const Program& both = program_of<2>([](Value a, Value b) { return std::array{abs(a - b), abs(b)}; });
  runner_.emit(ir::Reduction{{both, arithmetic_type(actual.dtype), actual.shape, operands}, Reducer::max});
  std::array<double, 2> values{};
  context.read(largest.data, values.data(), sizeof(values));
  const auto [difference, magnitude] = values;
  if (actual.dtype == DType::f64) return difference <= 1e-10 * magnitude;
  if (actual.dtype == DType::f32) return difference <= (is_exact_f32 ? 1e-4 : 5e-3) * magnitude;
  return difference <= (actual.dtype == DType::f16 ? 5e-3 : 3e-2) * magnitude;
}

}  // namespace spool::cuda
