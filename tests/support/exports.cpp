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

fs::path scratch_folder() { return emptied(temporary_root() / "scratch"); }

}  // namespace spool::testing
