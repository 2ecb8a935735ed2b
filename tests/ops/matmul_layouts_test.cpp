#include <random>

#include "tests/support/testing.h"

// Each layout and size takes another path through the CPU's f32 kernels, which f64 does not use.

namespace spool::testing {
namespace {

/// Row-major, column-major, a part of a wider matrix, every other column, or repeated along either axis or both.
Tensor random_matrix(int64_t rows, int64_t columns, std::mt19937& random) {
  switch (random() % 7) {
    case 0:
      return randn({rows, columns});
    case 1:
      return randn({columns, rows}).transpose(0, 1);
    case 2:
      return randn({rows, columns + 600}).slice(1, 3, 3 + columns);
    case 3:
      return randn({rows, columns, 2}).select(2, 1);
    case 4:
      return randn({1, columns}).expand({rows, columns});
    case 5:
      return randn({rows, 1}).expand({rows, columns});
    default:
      return randn({}).expand({rows, columns});
  }
}

TEST(MatmulLayouts, GiveTheResultsOfF64) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto size = [&] { return std::array<int64_t, 10>{1, 2, 4, 7, 16, 32, 49, 64, 130, 300}[random() % 10]; };
  for (int trial = 0; trial < 600; ++trial) {
    const int64_t rows = size();
    const int64_t depth = size();
    const Tensor a = random_matrix(rows, depth, random);
    const Tensor b = random_matrix(depth, size(), random);
    const Tensor expected = matmul(a.to(DType::f64), b.to(DType::f64));
    const Tensor actual = trial % 3 == 0 ? matmul(a.expand({2, -1, -1}), b.expand({2, -1, -1}))[1] : matmul(a, b);
    ASSERT_LT(max(abs(actual - expected)).item<double>(), 2e-5 * std::max(max(abs(expected)).item<double>(), 10.0))
        << a.shape() << " with strides " << a.strides() << ", " << b.shape() << " with " << b.strides();
  }
}

TEST(MatmulLayouts, TakeTheGradientOfAMeanOverRows) {
  const Tensor weight = parameter(ones({4, 64}));
  const Tensor loss = sum(mean(matmul(ones({8, 4}), weight), 0) * ones({64}));
  EXPECT_TRUE(near(gradients({loss}, {weight})[0], ones({4, 64})));
}

}  // namespace
}  // namespace spool::testing
