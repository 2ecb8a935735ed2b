#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <unordered_map>

#include "kernels/cuda/codegen/disk_cache.h"
#include "tests/simulator/kernels/host_kernel.h"
#include "tests/simulator/kernels/stop.h"

namespace spool::simulator {
namespace {

constexpr std::string_view kPrefix =
#include "kernel_prefix.inc"
    ;

constexpr std::string_view kSuffix = R"(
#ifdef SPOOL_REPORTS_FAULTS
void spool::report_fault(Fault fault, long long value, long long limit) {
  *static_cast<cuda::FaultRecord*>(running->fault_record) = {static_cast<long long>(fault), value, limit};
}
#endif
extern "C" [[gnu::visibility("default")]] void entry(const spool::simulator::ThreadState& state, const void* arguments) {
  running = &state;
  call_kernel(spool::cuda::kernel, arguments);
}
)";

std::string flags() {
  std::string all =
      "-std=c++17 -O2 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fwrapv -fno-strict-aliasing "
      "-fno-math-errno -fsanitize=alignment -fno-sanitize-recover=all";
#ifdef __x86_64__
  // A GPU fuses multiplications with additions, which shows in the last bit.
  if (__builtin_cpu_supports("fma")) all += " -mfma -mf16c -ffp-contract=fast";
#endif
  return all;
}

void append_with_headers(std::string& whole, const std::string& source, std::span<const cuda::EmbeddedHeader> headers,
                         std::set<std::string>& included) {
  constexpr std::string_view kInclude = "#include \"";
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(kInclude)) {
      whole += line + '\n';
      continue;
    }
    const std::string name = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
    const auto header = std::ranges::find(headers, name, &cuda::EmbeddedHeader::name);
    if (header == headers.end()) stop("a kernel includes {}, which NVRTC was not given", name);
    if (included.insert(name).second) append_with_headers(whole, header->text, headers, included);
  }
}

/// A new name each time, since dlopen knows libraries by their names.
std::filesystem::path scratch_file() {
  static int count = 0;
  return std::filesystem::temp_directory_path() / fmt::format("spool-kernel-{}-{}.so", getpid(), count++);
}

void compile(const std::string& program, const std::filesystem::path& library) {
  const std::string command =
      fmt::format("LD_PRELOAD= exec '{}' {} -x c++ - -lgcc -o '{}'", HOST_COMPILER, flags(), library.string());
  std::FILE* compiler = popen(command.c_str(), "w");  // NOLINT(bugprone-command-processor)
  if (compiler != nullptr) std::fputs(program.c_str(), compiler);
  if (compiler == nullptr || pclose(compiler) != 0) stop("a kernel did not compile for the host");
}

KernelEntry load(const std::string& source) {
  const bool reports_faults = source.find("report_fault(") != std::string::npos;
  const std::string program =
      fmt::format("{}{}{}{}", kPrefix, source, reports_faults ? "#define SPOOL_REPORTS_FAULTS" : "", kSuffix);
  const cuda::CacheEntry cached("host-kernels", HOST_COMPILER + flags() + program);
  const std::filesystem::path path = scratch_file();
  if (const std::optional<std::string> bytes = cached.read()) {
    std::ofstream(path, std::ios::binary) << *bytes;
  } else {
    compile(program, path);
    cached.write((std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str());
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  std::filesystem::remove(path);
  if (library == nullptr) stop("{}", dlerror());
  return reinterpret_cast<KernelEntry>(dlsym(library, "entry"));
}

}  // namespace

std::string with_headers(const std::string& source, std::span<const cuda::EmbeddedHeader> headers) {
  std::string whole;
  std::set<std::string> included;
  append_with_headers(whole, source, headers, included);
  return whole;
}

KernelEntry compile_for_host(const std::string& source) {
  static auto& loaded = *new std::unordered_map<std::size_t, KernelEntry>();
  KernelEntry& entry = loaded[std::hash<std::string>()(source)];
  if (entry == nullptr) entry = load(source);
  return entry;
}

}  // namespace spool::simulator
