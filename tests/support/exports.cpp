#include "tests/support/exports.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iomanip>

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

/// Removed when the tests end.
const fs::path& temporary_root() {
  static const struct Root {
    ~Root() { fs::remove_all(path); }
    fs::path path = fs::temp_directory_path() / ("spool-tests-" + std::to_string(getpid()));
  } root;
  return root.path;
}

fs::path emptied(fs::path folder) {
  fs::remove_all(folder);
  fs::create_directories(folder);
  return folder;
}

/// A line for each tensor: its dtype, its shape and its elements, separated by semicolons.
void write_tensors(const fs::path& path, const Tensors& tensors) {
  std::ofstream file(path);
  for (const Tensor& each : tensors) {
    file << each.dtype() << ';' << each.shape() << ';' << std::setprecision(17);
    for (const double value : each.to_vector<double>()) file << ' ' << value;
    file << '\n';
  }
}

}  // namespace

Export::Export(const std::string& name) {
  const char* root = std::getenv("SPOOL_TEST_EXPORTS");
  folder_ = emptied((root != nullptr ? root : temporary_root()) / name);
}

void Export::expect(const Tensors& inputs, const Tensors& outputs) {
  const std::string run = std::to_string(runs_++);
  write_tensors(folder_ / (run + ".inputs"), inputs);
  write_tensors(folder_ / (run + ".outputs"), outputs);
}

void expect_export(const std::string& name, const std::function<Tensor(const Tensor&)>& function, const Shape& example,
                   const std::vector<Shape>& shapes, const onnx::SaveOptions& options) {
  SCOPED_TRACE(name);
  Export exported(name);
  ASSERT_NO_THROW(onnx::save(exported.model(), function, {randn(example)}, options));
  const NoGrad inference;
  int accepted = 0;
  std::string failure;
  for (const Shape& shape : shapes) {
    const Tensor x = randn(shape);
    try {
      exported.expect({x}, {function(x)});
      ++accepted;
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  EXPECT_GT(accepted, 0) << failure;
}

fs::path scratch_folder() { return emptied(temporary_root() / "scratch"); }

}  // namespace spool::testing
