#include <cmath>
#include <sstream>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(TensorBasics);

std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST_P(TensorBasics, ViewsShareMemoryAndCopiesDoNot) {
  const Tensor x = reals({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor copy = x.clone();
  x.transpose(0, 1)[1] *= 10;
  x.reshape({6}).slice(0, 5).fill_(0);
  EXPECT_TRUE(holds(x, {1, 20, 3, 4, 50, 0}));
  EXPECT_TRUE(holds(copy, {1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(x.contiguous().is(x));
  EXPECT_FALSE(x.transpose(0, 1).is_contiguous());
}

TEST_P(TensorBasics, OverlappingWritesReadTheOldValues) {
  const Tensor x = arange(5000, on_device());
  x.slice(0, 1).copy_(x.slice(0, 0, -1));
  EXPECT_TRUE(near(x, relu(arange(5000, on_device()) - 1), 0));
  const Tensor square = reals({1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(holds(square += square.transpose(0, 1), {2, 5, 5, 8}));
}

TEST_P(TensorBasics, BadWritesChangeNothing) {
  const Tensor x = integers({1, 2});
  EXPECT_ERROR(x += 0.5, "add_", "i64");
  EXPECT_ERROR(x += integers({1, 2, 3}), "[3]", "[2]");
  EXPECT_ERROR(x.expand({2, 2}).fill_(0), "expanded");
  EXPECT_TRUE(holds(x, {1, 2}));
}

TEST_P(TensorBasics, DTypesPromoteAsInPyTorch) {
  using enum DType;
  const auto of = [](DType dtype) { return ones({2}, on_device(dtype)); };
  EXPECT_EQ((of(u8) + of(i8)).dtype(), i16);
  EXPECT_EQ((of(f16) + of(bf16)).dtype(), f32);
  EXPECT_EQ((of(i64) + of(f16)).dtype(), f16);
  EXPECT_EQ((of(bf16) * 2.5).dtype(), bf16);
  EXPECT_EQ((of(u8) + 1).dtype(), u8);
  EXPECT_EQ((of(i32) * 2.5).dtype(), f32);
  EXPECT_EQ((of(i32) / of(i32)).dtype(), f32);
  EXPECT_EQ((of(boolean) + 1).dtype(), i64);
  EXPECT_EQ((of(f32) + ones({}, on_device(f64))).dtype(), f32);
  EXPECT_EQ((of(i32) + ones({}, on_device(f64))).dtype(), f64);
  EXPECT_EQ(sum(of(boolean)).dtype(), i64);
  EXPECT_TRUE(holds(of(u8) * 200 + 100, {44, 44}));
  EXPECT_TRUE(holds(of(f64) * 0.1, {0.1, 0.1}, 0));
}

TEST_P(TensorBasics, ConversionsRoundAndTruncate) {
  EXPECT_TRUE(holds(reals({1.00390625, 1.01171875, 3.4e38}).to(DType::bf16), {1, 1.015625, INFINITY}, 0));
  EXPECT_TRUE(holds(reals({65504, 65520, 0x1p-24, 2049}).to(DType::f16), {65504, INFINITY, 0x1p-24, 2048}, 0));
  EXPECT_TRUE(holds(reals({-1.9, 1.9}).to(DType::i32), {-1, 1}, 0));
  EXPECT_EQ(reals({0, 0.25, -3}).to_vector<bool>(), (std::vector{false, true, true}));
  EXPECT_TRUE(holds(tensor(std::vector{true, false}).to(device()), {1, 0}, 0));
  EXPECT_TRUE(holds(full({1}, 0.5, on_device(DType::boolean)), {1}, 0));
}

TEST_P(TensorBasics, TensorsWithoutAxesOrElementsWork) {
  const Tensor scalar = full({}, 3.0, on_device());
  EXPECT_TRUE(holds(max(sum(scalar * scalar) + mean(scalar)), {12}));
  EXPECT_EQ(stack({scalar, scalar}).shape(), (Shape{2}));
  EXPECT_TRUE(holds(matmul(ones({2, 0}, on_device()), ones({0, 1}, on_device())), {0, 0}));
  EXPECT_TRUE(holds(mean(ones({0}, on_device())), {NAN}));
  EXPECT_TRUE(holds(cat({ones({0}, on_device()), scalar.flatten()}), {3}));
}

TEST_P(TensorBasics, ImagesStayChannelsLast) {
  const Tensor features = conv2d(ones({2, 3, 5, 5}, on_device()), ones({4, 3, 1, 1}, on_device()));
  const Tensor result = relu(batch_norm(features, {}, {}, {.training = true}) + 1).to(Device::cpu());
  EXPECT_EQ(result.strides(), (Strides{100, 1, 20, 4}));
}

TEST_P(TensorBasics, MixingDevicesIsAnError) {
  const Tensor x = parameter(ones({2}));
  if (device() != Device::cpu()) {
    EXPECT_ERROR(x + x.to(device()), "add", "cpu and cuda:0");
  }
  const Tensor grad = gradients({sum(x.to(device()) * 3)}, {x})[0];
  EXPECT_EQ(grad.device(), Device::cpu());
  EXPECT_TRUE(holds(grad, {3, 3}));
}

TEST(Printing, AlignsElementsAndElidesLargeTensors) {
  EXPECT_EQ(printed(tensor<float>({1, 2.5, -3, 4}, {2, 2})), "[[  1, 2.5],\n [ -3,   4]] (f32 [2, 2] on cpu)");
  EXPECT_EQ(printed(arange(2000)), "[   0,    1,    2, ..., 1997, 1998, 1999] (i64 [2000] on cpu)");
  EXPECT_EQ(printed(full({}, true)), "true (boolean [] on cpu)");
  EXPECT_EQ(printed(zeros({0, 3})), "[] (f32 [0, 3] on cpu)");
}

TEST(Devices, AreParsedAndExplained) {
  EXPECT_EQ(Device::parse("cuda:2"), Device::cuda(2));
  EXPECT_TRUE(is_available(Device::parse("auto")));
  EXPECT_ERROR(Device::parse("gpu"), "\"gpu\"", "cuda:N");
  EXPECT_ERROR(zeros({1}, {.device = Device::cuda(63)}), "cuda:63", "unusable");
}

}  // namespace
}  // namespace spool::testing
