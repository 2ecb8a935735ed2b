#include "spool/ops/random.h"

#include <algorithm>
#include <mutex>
#include <numbers>
#include <numeric>
#include <utility>

#include "src/dispatch/recompute_mode.h"
#include "src/ir/philox.h"
#include "src/ops/attributes.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/random/random.h"

namespace spool {
namespace {

std::mutex generator_mutex;
RandomState shared_generator;

/// Calls `use` with the thread's generator, which nobody else uses meanwhile.
template <class Use>
auto with_generator(Use use) {
  if (RandomState* own = dispatch_context().generator) return use(*own);
  const std::scoped_lock lock(generator_mutex);
  return use(shared_generator);
}

/// Its inputs are a RandomPlace.
constexpr Op kRandom{
    .name = "random",
    .shape = [](const Call& call) -> Tensors {
      const auto& [shape, dtype, device] = call.attributes.as<Creation>();
      return {blank(call.op.name, shape, dtype, device)};
    },
    .kernel =
        [](const Launch& launch) { launch.emit(ir::Random{launch.inputs[0], launch.inputs[1], launch.outputs[0]}); },
};

/// Uniform f32 or f64, or random i64 bits.
Tensor draw_at(const RandomPlace& place, const Shape& shape, DType dtype, Device device) {
  return apply(kRandom, {place.seed, place.offset}, Creation{shape, dtype, device});
}

Tensor draw(const Shape& shape, DType dtype, Device device) {
  Tensor result;
  with_random_place([&](const RandomPlace& place) {
    result = draw_at(place, shape, dtype, device);
    return result.numel() * size_of(dtype);
  });
  return result;
}

Tensor drop_by(const Tensor& uniform, const Tensor& x, double p) {
  return where(uniform >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

/// Draws one decision for each element of `shape`, which broadcasts.
Tensor drop(std::string_view op, const Tensor& x, const Shape& shape, const DropoutOptions& options) {
  require_floating(op, x);
  if (!(options.p >= 0 && options.p <= 1)) fail(op, "p must be between 0 and 1, but is {}", options.p);
  if (!options.training || options.p == 0) return x;
  const OriginScope origin(op);
  return drop_by(draw(shape, DType::f32, x.device()), x, options.p);
}

DType floating_dtype(std::string_view op, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  if (!is_floating(dtype)) fail(op, "the dtype must be floating-point, not {}", dtype);
  return dtype;
}

/// The largest n such that the dtype holds all of 0, 1, ..., n.
int64_t counting_limit(DType dtype) {
  constexpr std::array<int64_t, 10> kLimits{1, 255, 127, 32767, 2147483647, kEnd, 2048, 256, 1 << 24, int64_t{1} << 53};
  return kLimits.at(static_cast<int>(dtype));
}

DType counting_dtype(std::string_view op, int64_t end, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::i64);
  if (end - 1 > counting_limit(dtype)) fail(op, "{} cannot hold every integer below {}", dtype, end);
  return dtype;
}

}  // namespace

void with_random_place(const std::function<int64_t(const RandomPlace&)>& use) {
  with_generator([&](RandomState& generator) {
    const auto [seed, offset] = RecomputeMode::state_for_draw(generator);
    generator.offset += ceil_div(use({Operand(seed).tensor(), Operand(offset).tensor()}), sizeof(PhiloxBlock));
  });
}

Tensor dropout_at(const RandomPlace& place, const Tensor& x, double p) {
  return drop_by(draw_at(place, x.shape(), DType::f32, x.device()), x, p);
}

void manual_seed(std::uint64_t seed) { set_rng_state({.seed = seed}); }

RandomState get_rng_state() {
  return with_generator([](RandomState& generator) { return generator; });
}

void set_rng_state(RandomState state) {
  with_generator([&](RandomState& generator) { generator = state; });
}

LocalRandom::LocalRandom(RandomState state)
    : state_(state), previous_(std::exchange(dispatch_context().generator, &state_)) {}
LocalRandom::~LocalRandom() { dispatch_context().generator = previous_; }

Tensor rand(const Shape& shape, const TensorOptions& options) {
  const DType dtype = floating_dtype("rand", options);
  Tensor uniform = draw(shape, arithmetic_type(dtype), options.device);
  if (dtype == uniform.dtype()) return uniform;
  // Rounding to the nearest 16-bit value could give 1.
  return (floor(uniform * counting_limit(dtype)) / counting_limit(dtype)).to(dtype);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  const DType dtype = floating_dtype("randn", options);
  const Tensor radius = draw(shape, arithmetic_type(dtype), options.device);
  const Tensor angle = draw(shape, arithmetic_type(dtype), options.device);
  const auto box_muller = [](auto u, auto v) { return sqrt(-2 * log(1 - u)) * cos(2 * std::numbers::pi * v); };
  return fuse(box_muller, radius, angle).to(dtype);
}

Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options) {
  if (high < 1) fail("randint", "high must be positive, but is {}", high);
  const DType dtype = counting_dtype("randint", high, options);
  return remainder(draw(shape, DType::i64, options.device), high).to(dtype);
}

Tensor detail::randint_between(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  int64_t count = 0;
  if (low >= high || __builtin_sub_overflow(high, low, &count))
    fail("randint", "low must be below high, by less than 2^63, but they are {} and {}", low, high);
  const DType dtype = counting_dtype("randint", std::max<int64_t>(high, 1), options);
  const bool is_unsigned = dtype == DType::boolean || dtype == DType::u8;
  // In two's complement, an integer type holds one more negative number than positive ones.
  const int64_t least = is_unsigned ? 0 : -counting_limit(dtype) - (is_floating(dtype) ? 0 : 1);
  if (low < least) fail("randint", "{} cannot hold every integer from {}", dtype, low);
  return (randint(count, shape, {.device = options.device}) + low).to(dtype);
}

Tensor randperm(int64_t count, const TensorOptions& options) {
  if (count < 0) fail("randperm", "the count cannot be negative, but is {}", count);
  const DType dtype = counting_dtype("randperm", count, options);
  const std::vector<int64_t> bits = draw({count}, DType::i64, Device::cpu()).to_vector<int64_t>();
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t last = count - 1; last > 0; --last) std::swap(order[last], order[bits[last] % (last + 1)]);
  return tensor(order, {count}, {.dtype = dtype, .device = options.device});
}

Tensor dropout(const Tensor& x, const DropoutOptions& options) { return drop("dropout", x, x.shape(), options); }

Tensor channel_dropout(const Tensor& x, const DropoutOptions& options) {
  if (x.dim() < 2) fail("channel_dropout", "the input must be [batch, channels, ...], but has shape {}", x.shape());
  Shape channels = along_axis(1, x.dim(), x.size(1));
  channels[0] = x.size(0);
  return drop("channel_dropout", x, channels, options);
}

}  // namespace spool
