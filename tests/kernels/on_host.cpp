#include "tests/kernels/on_host.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "kernels/cuda/codegen/compiler.h"

namespace spool::cuda {
namespace {

using Entry = bool (*)(const long long* grid, const void* words);

constexpr const char* kEpilogue = R"(
void spool::report_fault(Fault, long long, long long) { __builtin_trap(); }
extern "C" [[gnu::visibility("default")]]
bool entry(const long long* grid, const void* words) { return run_grid(spool::cuda::kernel, grid, words); }
)";

Entry compile_for_host(const std::string& source, std::size_t number) {
  const std::string stem = std::filesystem::temp_directory_path() / fmt::format("spool-kernel-{}-{}", getpid(), number);
  std::ofstream(stem + ".cpp") << "#include \"tests/kernels/host_grid.cuh\"\n" << source << kEpilogue;
  const std::string command =
      fmt::format("'{0}' -std=c++17 -w -shared -fPIC -fvisibility=hidden -I'{1}' '{2}.cpp' -o '{2}.so'", HOST_COMPILER,
                  PROJECT_FOLDER, stem);
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  for (const char* extension : {".cpp", ".so"}) std::filesystem::remove(stem + extension);
  return library != nullptr ? reinterpret_cast<Entry>(dlsym(library, "entry")) : nullptr;
}

}  // namespace

void expect_compiles(const KernelLaunch& launch) {
  // The back end looks this symbol up in every kernel, also in one that never uses it.
  for (const int architecture : {80, 90}) {
    EXPECT_NE(compile_kernel(launch.source(), architecture).find("fault_record"), std::string::npos);
  }
}

// As on a GPU, kernels are found by their keys.
void run_on_host(const KernelLaunch& launch) {
  static std::map<std::string, Entry> kernels;
  Entry& entry = kernels[launch.key.bytes()];
  if (entry == nullptr) {
    expect_compiles(launch);
    entry = compile_for_host(launch.source(), kernels.size());
  }
  ASSERT_NE(entry, nullptr);
  const std::array<long long, 4> grid{launch.blocks, launch.grid_rows, launch.cluster_blocks, launch.shared_bytes};
  EXPECT_TRUE(entry(grid.data(), launch.arguments.data())) << "threads wait at a barrier that others never reach";
}

}  // namespace spool::cuda
