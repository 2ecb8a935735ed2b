#include "spool/device.h"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <ostream>

#include "src/base/error.h"
#include "src/base/plugin.h"
#include "src/runtime/devices.h"

namespace spool {
namespace {

constexpr int kMaxCudaDevices = 64;

constinit ProcessSettings settings;

struct Probe {
  Backend* backend = nullptr;
  std::string problem;
};

template <class Function>
Function* cuda_function(const char* name) {
  return plugin_function<Function>("libspool_cuda.so", "CUDA", name);
}

int cuda_device_count() {
  try {
    return cuda_function<CudaCounter>(kCudaCounter)();
  } catch (const Error&) {
    return 0;  // Probing the first one gives the reason.
  }
}

/// As Open MPI, MPICH or Slurm gives it. Asking MPI itself would make the process join a job.
int launchers_local_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* text = std::getenv(name)) return std::max<int>(std::strtol(text, nullptr, 10), 0);
  }
  return 0;
}

const Probe& probe_cuda(int index) {
  static std::array<std::once_flag, kMaxCudaDevices> once;
  static auto& probes = *new std::array<Probe, kMaxCudaDevices>();
  static const Probe& out_of_range =
      *new Probe{.problem = fmt::format("indices run from 0 to {}", kMaxCudaDevices - 1)};
  if (index < 0 || index >= kMaxCudaDevices) return out_of_range;
  std::call_once(once[index], [index] {
    try {
      probes[index].backend = cuda_function<CudaFactory>(kCudaFactory)(index, settings, cpu_backend());
    } catch (const Error& error) {
      probes[index].problem = error.what();
    }
  });
  return probes[index];
}

}  // namespace

ProcessSettings& process_settings() { return settings; }

Backend& backend_of(Device device) {
  if (device.kind() == Device::Kind::cpu && is_available(device)) return cpu_backend(device.index());
  if (!is_available(device)) fail(to_string(device), "{}", describe(device));
  return *probe_cuda(device.index()).backend;
}

Device best_device(int local_rank) {
  const int count = cuda_device_count();
  const Device gpu = Device::cuda(local_rank % std::max(count, 1));
  if (is_available(gpu)) return gpu;
  static std::once_flag explained;
  if (count > 0 || std::filesystem::exists("/dev/nvidiactl"))
    std::call_once(explained,
                   [&] { fmt::print(stderr, "spool: using the CPU, since the GPU is {}\n", describe(gpu)); });
  return Device::cpu();
}

Device Device::best() {
  static const Device device = best_device(launchers_local_rank());
  return device;
}

Device Device::parse(std::string_view name) {
  if (name == "auto") return best();
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int index = 0;
    const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (error == std::errc() && end == name.end() && index >= 0) return cuda(index);
  }
  fail("device", "\"{}\" is not auto, cpu, cuda or cuda:N", name);
}

std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return fmt::format("{}:{}", device.kind() == Device::Kind::cpu ? "cpu" : "cuda", device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

bool is_available(Device device) {
  if (device.kind() == Device::Kind::cpu) return device.index() >= 0 && device.index() < kLogicalCpus;
  return probe_cuda(device.index()).backend != nullptr;
}

std::string describe(Device device) {
  if (is_available(device)) return backend_of(device).description();
  if (device.kind() == Device::Kind::cpu) return fmt::format("unusable: indices run from 0 to {}", kLogicalCpus - 1);
  return "unusable: " + probe_cuda(device.index()).problem;
}

MemoryStats memory_stats(Device device) { return backend_of(device).allocator().stats(); }
void reset_peak_memory_stats(Device device) { backend_of(device).allocator().reset_peak(); }
void empty_cache(Device device) { backend_of(device).allocator().empty_cache(); }

}  // namespace spool
