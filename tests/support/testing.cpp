#include "tests/support/testing.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace spool::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionSuccess;

AssertionResult holds(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> values = actual.to_vector<double>();
  if (values.size() != expected.size())
    return AssertionFailure() << actual << " lacks " << expected.size() << " elements";
  double scale = 1;
  for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double got = values[index];
    const double wanted = expected[index];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted)) || std::abs(got - wanted) <= tolerance * scale)
      continue;
    return AssertionFailure() << "element " << index << " is " << got << ", not " << wanted << ", in " << actual.dtype()
                              << ' ' << actual.shape();
  }
  return AssertionSuccess();
}

AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) return AssertionFailure() << actual.shape() << " is not " << expected.shape();
  return holds(actual, expected.to_vector<double>(), tolerance);
}

AssertionResult near(const Tensors& actual, const Tensors& expected, double tolerance) {
  if (actual.size() != expected.size())
    return AssertionFailure() << actual.size() << " tensors, not " << expected.size();
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (AssertionResult result = near(actual[index], expected[index], tolerance); !result) {
      return result << " (tensor " << index << ')';
    }
  }
  return AssertionSuccess();
}

AssertionResult fails_with(std::initializer_list<std::string> parts, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was thrown";
}

Tensor weights_like(const Tensor& other) {
  // Multiples of 1/16, which every floating-point dtype holds exactly.
  const Tensor weights = (remainder(arange(other.numel()) * 7 + 3, 23) - 9).to(DType::f64) / 16;
  return weights.reshape(other.shape()).to(other.dtype()).to(other.device());
}

AssertionResult gradients_match(const std::function<Tensors()>& function, const Tensors& parameters) {
  constexpr double kStep = 1e-6;
  const auto objective = [&] {
    Tensor total = zeros({}, {.dtype = DType::f64, .device = parameters[0].device()});
    for (const Tensor& output : function()) total = total + sum(output * weights_like(output));
    return total;
  };
  const Tensors grads = gradients({objective()}, parameters);
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Tensor& param = parameters[index];
    const Tensor original = detach(param).clone();
    for (int trial = 0; trial < 2; ++trial) {
      const Tensor direction = randn(param.shape(), {.dtype = DType::f64, .device = param.device()});
      const auto at = [&](double step) {
        param.copy_(original + direction * step);
        return objective().item<double>();
      };
      const double slope = (at(kStep) - at(-kStep)) / (2 * kStep);
      param.copy_(original);
      if (AssertionResult result = holds(sum(grads[index] * direction), {slope}, 1e-6); !result) {
        return result << " (the gradient for input " << index << ')';
      }
    }
  }
  return AssertionSuccess();
}

std::filesystem::path test_file(const std::string& name) {
  const char* checkout = std::getenv("SPOOL_TEST_CHECKOUT");
  return (checkout != nullptr ? std::filesystem::path(checkout) / "tests" : TESTS_FOLDER) / name;
}

std::string name_for(Device device) {
  if (device.kind() == Device::Kind::cuda) return "cuda";
  return device == Device::cpu() ? "cpu" : "replaying_cpu";
}

void OnEachDevice::SetUp() {
  if (!is_available(device())) GTEST_SKIP();
  manual_seed(0);
  set_allow_tf32(false);
}

}  // namespace spool::testing
