#include "kernels/cuda/codegen/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "kernels/cuda/codegen/disk_cache.h"
#include "src/base/error.h"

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

std::string compiler_name() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("NVRTC {}.{}", major, minor);
}

}  // namespace

const std::string& compiler_identity() {
  static const std::string& identity = *[] {
    std::string headers;
    for (const EmbeddedHeader& header : embedded_headers()) headers += header.text;
    return new std::string(fmt::format("{} {:x}", compiler_name(), std::hash<std::string>()(headers)));
  }();
  return identity;
}

void require_compiler_for(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> supported(count);
  check(nvrtcGetSupportedArchs(supported.data()));
  if (std::ranges::count(supported, architecture) > 0) return;
  fail("CUDA", "{} cannot compile for this GPU's sm_{}; it knows sm_{} to sm_{}", compiler_name(), architecture,
       supported.front(), supported.back());
}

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
  const CacheEntry entry("kernels", fmt::format("sm_{} {}\n{}", architecture, compiler_identity(), source));
  if (std::optional<std::string> cached = entry.read()) return std::move(*cached);
  std::string code = compile_kernel(source, architecture);
  entry.write(code);
  return code;
}

}  // namespace spool::cuda
