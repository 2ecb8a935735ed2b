#pragma once

#include <gtest/gtest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace spool::testing {

using std::int64_t;
using Tensors = std::vector<Tensor>;
using ::testing::AssertionResult;

/// Whether the shapes are equal, and every difference is within `tolerance` times the largest expected magnitude (at
/// least 1). NaN and infinities must match exactly.
AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);
AssertionResult near(const Tensors& actual, const Tensors& expected, double tolerance = 1e-6);

/// The same for the elements in row-major order, whatever the shape.
AssertionResult holds(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-6);

/// Whether `body` throws an Error whose message has all the parts.
AssertionResult fails_with(std::initializer_list<std::string> parts, const std::function<void()>& body);

#define EXPECT_ERROR(expression, ...) EXPECT_TRUE(fails_with({__VA_ARGS__}, [&] { static_cast<void>(expression); }))

/// Whether the gradients of `function` for the f64 parameters match central differences along random directions.
AssertionResult gradients_match(const std::function<Tensors()>& function, const Tensors& parameters);

/// A fixed tensor like `other` with distinct values, to weight an output with.
Tensor weights_like(const Tensor& other);

/// A file under tests/: of the checkout that was built, or of the one that `SPOOL_TEST_CHECKOUT` names.
std::filesystem::path test_file(const std::string& name);

/// The name of a device in the names of tests.
std::string name_for(Device device);

/// A fixture for tests that run once on each device, and are skipped where it is missing. f32 products are exact.
class OnEachDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override;

  static Device device() { return GetParam(); }
  static TensorOptions on_device(DType dtype = DType::f32) { return {.dtype = dtype, .device = device()}; }

  /// A vector, or a tensor of the shape given, on the device.
  static Tensor reals(const std::vector<double>& values, const Shape& shape = {-1}, DType dtype = DType::f32) {
    return tensor(values).reshape(shape).to(dtype).to(device());
  }
  static Tensor integers(const std::vector<int64_t>& values, const Shape& shape = {-1}) {
    return tensor(values).reshape(shape).to(device());
  }
};

#define SUITE_ON(Name, ...)                                           \
  using Name = OnEachDevice; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(On, Name, ::testing::Values(__VA_ARGS__),  \
                           [](const auto& each) { return name_for(each.param); })

#define DEVICE_SUITE(Name) SUITE_ON(Name, Device::cpu(), Device::cuda())

/// Also on a logical CPU, which replays plans as a GPU does.
#define COMPILE_SUITE(Name) SUITE_ON(Name, Device::cpu(), Device::cpu(1), Device::cuda())

}  // namespace spool::testing
