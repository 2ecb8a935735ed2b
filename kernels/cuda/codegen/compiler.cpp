#include "kernels/cuda/codegen/compiler.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <sstream>
#include <vector>

#include "src/core/error.h"
#include "src/core/pending_file.h"

namespace spool::cuda {
namespace {

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail("NVRTC", "{}", nvrtcGetErrorString(status));
}

std::string fetch(nvrtcProgram program, nvrtcResult (*size_of)(nvrtcProgram, std::size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(size_of(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::optional<std::filesystem::path> cache_file(const std::string& source, int architecture) {
  const char* cache_home = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache_home = cache_home != nullptr && cache_home[0] == '/';
  if (!has_cache_home && home == nullptr) return std::nullopt;
  const auto root = has_cache_home ? std::filesystem::path(cache_home) : std::filesystem::path(home) / ".cache";
  std::string everything = source;
  for (const EmbeddedHeader& header : embedded_headers()) everything += header.text;
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  const std::size_t digest = std::hash<std::string>()(everything);
  return root / "spool/kernels" / fmt::format("{:016x}-sm{}-nvrtc{}.{}.cubin", digest, architecture, major, minor);
}

}  // namespace

std::string compile_kernel(const std::string& source, int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                           names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    fail("NVRTC", "a kernel did not compile:\n{}\n{}",
         fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str(), source);
  }
  return fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

std::string cached_kernel(const std::string& source, int architecture) {
  const std::optional<std::filesystem::path> path = cache_file(source, architecture);
  if (!path) return compile_kernel(source, architecture);
  if (std::ostringstream cached; cached << std::ifstream(*path, std::ios::binary).rdbuf()) return cached.str();
  std::string code = compile_kernel(source, architecture);
  try {
    std::filesystem::create_directories(path->parent_path());
    PendingFile file("kernel cache", *path);
    file.write(code);
    file.commit();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a read-only cache costs only time.
  }
  return code;
}

}  // namespace spool::cuda
