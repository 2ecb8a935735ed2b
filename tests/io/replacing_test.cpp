#include <fstream>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

const std::vector<std::function<void(const fs::path&)>> kWriters{
    [](const fs::path& path) { save(path, nn::Linear(2, 2)); },
    [](const fs::path& path) { save_checkpoint(path, 1); },
    [](const fs::path& path) { data::write_npy(path, ones({2})); },
    [](const fs::path& path) { onnx::write_tensor(path, ones({2})); },
    [](const fs::path& path) { Profiler().save_trace(path); },
    [](const fs::path& path) {
      nn::Linear model(2, 2);
      onnx::save(path, model, {ones({1, 2})});
    },
};

TEST(Writers, ReplaceTheTargetOfALink) {
  for (const auto& write : kWriters) {
    const fs::path folder = scratch_folder();
    fs::create_directory(folder / "runs");
    fs::create_symlink("runs/best", folder / "latest");
    fs::create_symlink("seventh", folder / "runs/best");
    for (const bool exists : {false, true}) {
      if (exists) fs::resize_file(folder / "runs/seventh", 0);
      write(folder / "latest");
      EXPECT_TRUE(fs::is_symlink(folder / "latest") && fs::is_symlink(folder / "runs/best"));
      EXPECT_GT(fs::file_size(folder / "runs/seventh"), 0U);
    }
    fs::create_symlink("circle", folder / "circle");
    EXPECT_ERROR(write(folder / "circle"), "circle", "symbolic links");
  }
}

TEST(Writers, KeepTheMode) {
  for (const auto& write : kWriters) {
    const fs::path path = scratch_folder() / std::string(255, 'n');
    for (const int mode : {0600, 0666, 0440}) {
      fs::remove(path);
      std::ofstream(path).close();
      fs::permissions(path, static_cast<fs::perms>(mode));
      write(path);
      EXPECT_GT(fs::file_size(path), 0U);
      EXPECT_EQ(static_cast<int>(fs::status(path).permissions()), mode);
    }
  }
}

}  // namespace
}  // namespace spool::testing
