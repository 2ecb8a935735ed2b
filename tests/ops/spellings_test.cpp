#include <array>
#include <limits>

#include "tests/support/testing.h"

// Ways of calling ops that PyTorch's users reach for, and the older ones that they must not take over.

namespace spool::testing {
namespace {

TEST(Spellings, TheRemainderIsPythons) {
  EXPECT_TRUE(holds(tensor({-3, 4, 5}) % 2, {1, 0, 1}, 0));
  EXPECT_TRUE(holds(7 % tensor({-4.0, 2.5}), {-1, 2}, 0));
}

TEST(Spellings, VectorsAndArraysAreShapesAndAxes) {
  const std::vector<int64_t> sizes{2, 3};
  const Tensor x = arange(6).reshape(sizes);
  EXPECT_EQ(x.shape(), Shape({2, 3}));
  EXPECT_EQ(zeros(std::vector<std::size_t>{4, 1}).shape(), Shape({4, 1}));
  EXPECT_EQ(x.permute(std::array{1, 0}).shape(), Shape({3, 2}));
  EXPECT_TRUE(holds(sum(x, std::vector{0, 1}), {15}));
  EXPECT_ERROR(zeros(std::vector<int>(9, 1)), "8");
}

TEST(Spellings, RangesNeedNoStep) {
  EXPECT_TRUE(holds(arange(2, 5), {2, 3, 4}, 0));
  EXPECT_EQ(arange(2, 5).dtype(), DType::i64);
  EXPECT_TRUE(holds(arange(0.5, 2, {.dtype = DType::f64}), {0.5, 1.5}, 0));
  EXPECT_TRUE(holds(arange(3, {}), {0, 1, 2}, 0));
}

TEST(Spellings, RandomIntegersTakeALowerBound) {
  const Tensor drawn = randint(-128, -125, {200}, {.dtype = DType::i8});
  EXPECT_TRUE(holds(stack({min(drawn), max(drawn)}), {-128, -126}, 0));
  EXPECT_EQ(randint(10, {3}, {}).shape(), Shape({3}));
  EXPECT_ERROR(randint(3, 3, {1}), "below high");
  EXPECT_ERROR(randint(std::numeric_limits<int64_t>::min(), 1, {1}), "2^63");
  EXPECT_ERROR(randint(-1, 3, {1}, {.dtype = DType::u8}), "u8", "-1");
  EXPECT_ERROR(randint(0, 300, {1}, {.dtype = DType::u8}), "u8", "300");
}

TEST(Spellings, DropoutTakesItsOptionsInOrder) {
  const Tensor x = ones({2, 100});
  EXPECT_TRUE(holds(max(dropout(x, 0.2)), {1.25}));
  EXPECT_TRUE(holds(max(dropout(x, {})), {2}));
  EXPECT_TRUE(near(dropout(x, 0.2, false), x, 0));
  EXPECT_TRUE(holds(max(channel_dropout(x, 1)), {0}));
}

TEST(Spellings, AllcloseIsABool) {
  const Tensor x = tensor({1.0, 100.0});
  EXPECT_TRUE(allclose(x + 1e-6, x));
  EXPECT_FALSE(allclose(x + 1e-4, x));
  EXPECT_TRUE(allclose(tensor({3, 3}), 3.0));
  EXPECT_FALSE(allclose(tensor({1 << 30}), (1 << 30) + 1, {.rtol = 0}));
  EXPECT_ERROR(allclose(x, x, {.atol = -1}), "negative");
}

}  // namespace
}  // namespace spool::testing
