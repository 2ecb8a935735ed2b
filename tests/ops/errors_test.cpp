#include "tests/support/testing.h"

namespace spool::testing {
namespace {

TEST(Errors, NameTheOpAndTheShapes) {
  const Tensor x = ones({2, 3});
  EXPECT_ERROR(matmul(x, ones({4, 5})), "matmul: inner sizes differ: [2, 3] and [4, 5]");
  EXPECT_ERROR(matmul(x, ones({3, 5}, {.dtype = DType::f64})), "matmul", "f32 and f64");
  EXPECT_ERROR(x + ones({4}), "add", "[2, 3] and [4]");
  EXPECT_ERROR(mse_loss(ones({3, 1}), ones({3})), "mse_loss", "[3, 1] and [3]");
  EXPECT_ERROR(linear(x, ones({4, 2})), "linear", "[2, 3]", "[4, 2]");
  EXPECT_ERROR(x.reshape({4, -1}), "reshape", "[2, 3]", "[4, -1]");
  EXPECT_ERROR(x.expand({2, 4}), "expand", "[2, 3]", "[2, 4]");
  EXPECT_ERROR(x.permute({0, 0}), "permute", "twice");
  EXPECT_ERROR(x.squeeze(0), "squeeze", "[2, 3]");
  EXPECT_ERROR(x[2], "select", "index 2");
  EXPECT_ERROR(x.slice(0, 0, 2, 0), "slice", "step");
  EXPECT_ERROR(sum(x, 2), "sum", "axis 2");
  EXPECT_ERROR(mean(arange(3)), "mean", "i64");
  EXPECT_ERROR(cat({x, ones({2, 4})}), "cat", "[2, 3] and [2, 4]");
  EXPECT_ERROR(stack({}), "stack", "at least one");
  EXPECT_ERROR(where(x, x, x), "where", "boolean");
  EXPECT_ERROR(gather(x, 1, zeros({3, 3}, {.dtype = DType::i64})), "gather", "[3, 3]");
  EXPECT_ERROR(cross_entropy(x, arange(3)), "cross_entropy", "[2, 3]", "[3]");
  EXPECT_ERROR(cross_entropy(x, ones({2})), "cross_entropy", "probabilities");
  EXPECT_ERROR(x.item<float>(), "item", "[2, 3]");
  EXPECT_ERROR(tensor<float>({1, 2, 3}, {2, 2}), "3 values", "[2, 2]");
  EXPECT_ERROR(Tensor() + 1, "undefined");
  EXPECT_ERROR(dropout(x, {.p = 1.5}), "dropout", "1.5");
  EXPECT_ERROR(randint(300, {2}, {.dtype = DType::u8}), "randint", "u8");
}

TEST(Errors, ImageOpsCheckTheirSettings) {
  const Tensor images = ones({1, 4, 5, 5});
  EXPECT_ERROR(conv2d(images, ones({2, 3, 3, 3})), "conv2d", "[1, 4, 5, 5]", "[2, 3, 3, 3]");
  EXPECT_ERROR(conv2d(images, ones({2, 4, 7, 7})), "conv2d", "window of 7");
  EXPECT_ERROR(conv2d(images, ones({2, 4, 3, 3}), {}, {.stride = 0}), "conv2d", "stride");
  EXPECT_ERROR(conv2d(images[0], ones({2, 4, 3, 3})), "conv2d", "[batch, channels, height, width]");
  EXPECT_ERROR(max_pool2d(images, 2, {.padding = 2}), "max_pool2d", "only padding");
  EXPECT_ERROR(max_pool2d(ones({1, 1, 1, 1}), 2, {.padding = 1, .dilation = 2}), "only padding");
  EXPECT_ERROR(batch_norm(images, ones({3}), ones({3})), "batch_norm", "4 channels", "[3]");
}

TEST(Errors, ImpossibleSizesAreRefusedAtOnce) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_ERROR(zeros({-1}), "negative");
  EXPECT_ERROR(zeros({kHuge, kHuge}), "overflows");
  EXPECT_ERROR(ones({1}).expand({kHuge, kHuge}), "overflows");
  EXPECT_ERROR(zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8 axes");
}

}  // namespace
}  // namespace spool::testing
