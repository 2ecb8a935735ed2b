#include <algorithm>
#include <cmath>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(LargeConvolutions);

double relative_error(const Tensor& actual, const Tensor& expected) {
  return sqrt(sum(square(actual.to(Device::cpu()) - expected)) / sum(square(expected))).item<double>();
}

// The op table's images are too small for the tuned paths: Winograd's two tile sizes on the CPU, with panels of each
// width, and timed engines on CUDA.
TEST_P(LargeConvolutions, StayCloseToF64) {
  struct Sizes {
    int64_t batch, inputs, outputs, height, width, padding;
  };
  for (const auto& [batch, inputs, outputs, height, width, padding] :
       {Sizes{9, 16, 16, 32, 28, 1}, Sizes{7, 32, 96, 23, 30, 0}, Sizes{5, 48, 64, 21, 17, 2},
        Sizes{41, 128, 64, 7, 8, 1}, Sizes{700, 64, 128, 2, 2, 1}, Sizes{7, 144, 192, 7, 6, 1},
        Sizes{29, 256, 128, 2, 2, 1}, Sizes{1, 96, 24, 37, 41, 1}, Sizes{3, 64, 7, 20, 21, 0}}) {
    const Tensors values{randn({batch, inputs, height, width}), randn({outputs, inputs, 3, 3}), randn({outputs})};
    const auto results = [&, padding = padding](DType dtype, Device where) {
      Tensors x;
      for (const Tensor& each : values) x.push_back(parameter(each.to(dtype).to(where)));
      const Tensor y = conv2d(x[0], x[1], x[2], {.padding = padding});
      const Tensors grads = gradients({y}, {x[0], x[1]}, {.seeds = {weights_like(y)}});
      return Tensors{y, grads[0], grads[1]};
    };
    const Tensors actual = results(DType::f32, device());
    const Tensors expected = results(DType::f64, Device::cpu());
    SCOPED_TRACE(values[0].shape());
    EXPECT_LT(relative_error(actual[0], expected[0]), 1e-5);
    EXPECT_LT(relative_error(actual[1], expected[1]), 1e-5);
    EXPECT_LT(relative_error(actual[2], expected[2]), 1e-4);
  }
}

/// The result and its two gradients must be as in f64.
template <class Convolve>
void expect_as_in_f64(Device device, const Shape& input, const Shape& weight, Convolve convolve) {
  const Tensors values{randn(input), randn(weight)};
  const auto results = [&](DType dtype, Device where) {
    const Tensors x{parameter(values[0].to(dtype).to(where)), parameter(values[1].to(dtype).to(where))};
    const Tensor y = convolve(x[0], x[1]);
    const Tensors grads = gradients({y}, x, {.seeds = {weights_like(y)}});
    return Tensors{y, grads[0], grads[1]};
  };
  const Tensors actual = results(DType::f32, device);
  const Tensors expected = results(DType::f64, Device::cpu());
  for (const int index : {0, 1, 2})
    EXPECT_LT(relative_error(actual[index], expected[index]), index < 2 ? 1e-5 : 1e-4) << input << weight << index;
}

TEST_P(LargeConvolutions, OfLongSignalsStayCloseToF64) {
  for (const int64_t taps : {3, 5, 6, 7}) {
    for (const int64_t dilation : {1, 3}) {
      expect_as_in_f64(device(), {dilation, 48, 431}, {64, 48, taps}, [&](const Tensor& x, const Tensor& weight) {
        return conv1d(x, weight, weight.select(2, 0).select(1, 0), {.padding = taps - dilation, .dilation = dilation});
      });
    }
  }
  for (const Shape& weight : {Shape{64, 64, 5, 1}, Shape{64, 64, 1, 3}})
    expect_as_in_f64(device(), {2, 64, 19, 22}, weight, [](const Tensor& x, const Tensor& w) { return conv2d(x, w); });
  for (const int64_t taps : {3, 4, 9}) {
    expect_as_in_f64(device(), {1, 20, 301}, {20, 24, taps}, [](const Tensor& x, const Tensor& weight) {
      return conv_transpose1d(x, weight, {}, {.stride = 4, .padding = 1});
    });
  }
}

TEST_P(LargeConvolutions, DepthwiseOnesStayCloseToF64AtEveryWidth) {
  for (const int64_t taps : {3, 5, 7}) {
    for (const int64_t width : {taps, taps + 3, taps + 5, taps + 8, taps + 12, taps + 18}) {
      expect_as_in_f64(device(), {2, 19, 8, width}, {19, 1, taps, taps}, [&](const Tensor& x, const Tensor& weight) {
        return conv2d(x, weight, {}, {.padding = taps / 2, .groups = 19});
      });
    }
  }
}

TEST(ClampedConvolutions, MatchTheTwoOpsInEachAlgorithmAndKeepNan) {
  const NoGrad inference;
  for (const Shape& shape : {Shape{24, 64, 1, 1}, Shape{3, 64, 1, 1}, Shape{40, 64, 3, 3}, Shape{64, 64, 1, 5},
                             Shape{70, 64, 4, 4}, Shape{64, 1, 3, 3}}) {
    const Tensor weight = parameter(randn(shape) * (4 / std::sqrt(shape.numel() / shape[0])));
    const Tensor bias = parameter(randn({shape[0]}));
    const auto layer = [&](const Tensor& x) { return relu6(conv2d(x, weight, bias, {.groups = 64 / shape[1]})); };
    auto compiled = compile(layer, {.plan_at_once = true});
    const Tensor x = randn({1, 64, 26, 31});
    EXPECT_TRUE(near(compiled(x), layer(x), 1e-4)) << shape;
    EXPECT_EQ(compiled.plan().kernels, 1);
    EXPECT_TRUE(all(isnan(compiled(x * NAN))).item<bool>()) << shape;
  }
}

TEST_P(LargeConvolutions, Tf32IsCloseAndCanBeSwitchedOff) {
  const Tensor x = randn({8, 32, 16, 16}, on_device());
  const Tensor weight = randn({32, 32, 3, 3}, on_device());
  const auto errors = [&] {
    const auto results = [](const Tensor& a, const Tensor& b) {
      return Tensors{conv2d(a, b), linear(a.reshape({-1, 256}), a.reshape({-1, 256}) + 1)};
    };
    const Tensors actual = results(x, weight);
    const Tensors expected = results(x.to(Device::cpu()).to(DType::f64), weight.to(Device::cpu()).to(DType::f64));
    return std::max(relative_error(actual[0], expected[0]), relative_error(actual[1], expected[1]));
  };
  EXPECT_LT(errors(), 1e-5);
  set_allow_tf32(true);
  EXPECT_LT(errors(), device() == Device::cpu() ? 1e-5 : 2e-3);
}

TEST_P(LargeConvolutions, TheDeterministicSwitchRepeatsEveryBit) {
  const Tensor table = parameter(randn({5, 32 * 16}, on_device()));
  const Tensor weight = parameter(randn({32, 32, 3, 3}, on_device()));
  const Tensor rows = randint(5, {8 * 16}, {.device = device()});
  const auto grads = [&] {
    return gradients({sum(sin(conv2d(embedding(rows, table).reshape({8, 32, 16, 16}), weight) / 30))}, {table, weight});
  };
  const Tensors usual = grads();
  set_deterministic(true);
  const Tensors first = grads();
  for (int repeat = 0; repeat < 5; ++repeat) EXPECT_TRUE(near(grads(), first, 0));
  set_deterministic(false);
  EXPECT_TRUE(near(first, usual, 1e-4));
}

}  // namespace
}  // namespace spool::testing
