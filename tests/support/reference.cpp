#include "tests/support/reference.h"

#include <cstdlib>
#include <map>

namespace spool::testing {

AssertionResult matches_pytorch(const std::string& name, const StateDict& given, const Tensors& results) {
  if (const char* folder = std::getenv("SPOOL_TEST_REFERENCE_INPUTS")) {
    save(std::filesystem::path(folder) / name, given);
    return ::testing::AssertionSuccess();
  }
  static const auto stored = [] {
    std::map<std::string, Tensor> all;
    for (const auto& [key, tensor] : load(test_file("reference/pytorch.safetensors"))) all[key] = tensor;
    return all;
  }();
  Tensors expected;
  for (std::string key; stored.contains(key = name + "/" + std::to_string(expected.size()));)
    expected.push_back(stored.at(key));
  // They were computed in f64, and are stored as f32.
  return near(results, expected, 1e-7);
}

}  // namespace spool::testing
