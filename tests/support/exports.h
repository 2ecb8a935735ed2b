#pragma once

#include <filesystem>

#include "tests/support/testing.h"

namespace spool::testing {

/// A folder for one exported model, which tests/onnx/test_runtime.py then checks with ONNX Runtime.
class Export {
 public:
  explicit Export(const std::string& name);

  std::filesystem::path model() const { return folder_ / "model.onnx"; }

  /// Notes that ONNX Runtime must give these outputs for these inputs.
  void expect(const Tensors& inputs, const Tensors& outputs);

 private:
  std::filesystem::path folder_;
  int runs_ = 0;
};

/// Exports a function of one f32 input, and notes its results at each of the shapes. At least one must be accepted;
/// those at which the function throws are left out.
void expect_export(const std::string& name, const std::function<Tensor(const Tensor&)>& function, const Shape& example,
                   const std::vector<Shape>& shapes, const onnx::SaveOptions& options);

/// An empty folder for the current test's other files.
std::filesystem::path scratch_folder();

}  // namespace spool::testing
