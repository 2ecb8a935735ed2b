#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/testing.h"

// Seeded property tests: ops on random views give what plain loops over their elements give.

namespace spool::testing {
namespace {

DEVICE_SUITE(RandomLayouts);

class Layouts {
 public:
  explicit Layouts(Device device) : device_(device) {}

  int below(int limit) { return static_cast<int>(engine_() % limit); }

  Shape shape() {
    constexpr std::array kSizes{1, 2, 3, 4, 8, 17, 64, 300, 1500};
    Shape result;
    for (int rank = below(5); result.size() < rank;) {
      const int size = kSizes.at(below(kSizes.size()));
      result.push_back(result.numel() * size > 100'000 ? 2 : size);
    }
    return result;
  }

  /// Small integers, in a random memory order, with some axes sliced or broadcast.
  Tensor view(const Shape& shape, DType dtype) {
    Axes order(shape);
    std::iota(order.begin(), order.end(), 0);
    if (below(2) == 0) std::ranges::shuffle(order, engine_);
    Shape stored;
    Axes inverse = order;
    for (const int64_t axis : order) {
      inverse[static_cast<int>(axis)] = stored.size();
      const int64_t size = shape[static_cast<int>(axis)];
      stored.push_back(std::array<int64_t, 6>{1, size + 1, size, size, size, size}.at(below(6)));
    }
    Tensor result = randint(9, stored, {.dtype = dtype, .device = device_}).permute(inverse);
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (result.size(axis) > shape[axis]) result = result.slice(axis, 1);
    }
    return result.expand(shape);
  }

 private:
  Device device_;
  std::mt19937 engine_{42};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

/// The row-major position of an element in a shape whose reduced axes have size 1.
int64_t reduced_position(int64_t position, const Shape& shape, const Axes& axes) {
  int64_t result = 0;
  for (int64_t axis = shape.size() - 1, stride = 1; axis >= 0; position /= shape[static_cast<int>(axis--)]) {
    if (std::ranges::count(axes, axis) > 0) continue;
    result += position % shape[static_cast<int>(axis)] * stride;
    stride *= shape[static_cast<int>(axis)];
  }
  return result;
}

TEST_P(RandomLayouts, PointwiseOpsAndReshapes) {
  Layouts layouts(device());
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = layouts.shape();
    const Tensor a = layouts.view(shape, DType::f32);
    const Tensor b = layouts.view(shape, trial % 2 == 0 ? DType::f32 : DType::u8);
    std::vector<double> expected = a.to_vector<double>();
    EXPECT_TRUE(holds(a.flatten().reshape({-1, 1}), expected, 0)) << shape;
    std::ranges::transform(expected, b.to_vector<double>(), expected.begin(), std::minus());
    EXPECT_TRUE(holds(a - b, expected, 0)) << shape;
    EXPECT_TRUE(holds(a.clone() -= b, expected, 0)) << shape;
  }
}

TEST_P(RandomLayouts, Reductions) {
  Layouts layouts(device());
  for (int trial = 0; trial < 60; ++trial) {
    const Tensor x = layouts.view(layouts.shape(), trial % 3 == 0 ? DType::i32 : DType::f32);
    Axes axes;
    for (int axis = 0; axis < x.dim(); ++axis) {
      if (layouts.below(2) == 0) axes.push_back(axis);
    }
    std::vector<double> sums(sum(x, axes).numel());
    std::vector<double> maxima(sums.size());
    for (int64_t position = 0; const double value : x.to_vector<double>()) {
      const int64_t target = reduced_position(position++, x.shape(), axes);
      sums[target] += value;
      maxima[target] = std::max(maxima[target], value);
    }
    EXPECT_TRUE(holds(sum(x, axes), sums, 0)) << x.shape() << x.strides() << axes;
    EXPECT_TRUE(holds(max(x, axes), maxima, 0)) << x.shape() << x.strides() << axes;
  }
}

TEST_P(RandomLayouts, Products) {
  Layouts layouts(device());
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t batch = 1 + layouts.below(3);
    const int64_t inner = 1 + layouts.below(40);
    const DType dtype = trial % 2 == 0 ? DType::f32 : DType::f64;
    const Tensor a = layouts.view({batch, 1 + layouts.below(40), inner}, dtype);
    const Tensor b = layouts.view({batch, inner, 1 + layouts.below(40)}, dtype);
    const Tensor expected = sum(a.unsqueeze(3) * b.unsqueeze(1), 2);
    EXPECT_TRUE(near(matmul(a, b), expected, 0));
    EXPECT_TRUE(near(matmul(a[0], b[0]), expected[0], 0));
  }
}

}  // namespace
}  // namespace spool::testing
