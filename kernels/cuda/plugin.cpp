#include <cublasLt.h>
#include <cudnn_graph.h>

#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/codegen/disk_cache.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/first_use.h"
#include "kernels/cuda/handle.h"

// What libspool calls to find the GPUs, and to start one.

namespace spool::cuda {
namespace {

struct DefaultSettings final : Settings {
  Tf32Mode tf32_mode() const override { return Tf32Mode::convolutions_and_rnns; }
  bool is_deterministic() const override { return false; }
};

/// The check has a back end of its own, so that it leaves no trace in the one that the program gets.
void check_once(int index, const cudaDeviceProp& card, Backend& cpu) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  const std::string key = fmt::format("{} {} driver {} CUDA {} cuBLAS {} cuDNN {} {}", card.name,
                                      std::string_view(card.uuid.bytes, sizeof(card.uuid)), driver, CUDART_VERSION,
                                      cublasLtGetVersion(), cudnnGetVersion(), compiler_identity());
  const CacheEntry passed("checked-gpus", key);
  if (passed.read() == key) return;
  const DefaultSettings settings;
  check_against_cpu(*make_backend(index, settings), cpu);
  passed.write(key);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int spool_count_cuda_devices_v1() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) fail("CUDA", "no NVIDIA driver was found");
  int count = 0;
  check(cudaGetDeviceCount(&count));
  return count;
}

extern "C" [[gnu::visibility("default")]] Backend* spool_make_cuda_backend_v4(int index, const Settings& settings,
                                                                              Backend& cpu) {
  const int count = spool_count_cuda_devices_v1();
  if (index >= count) fail("CUDA", "there is no device {}; {} are visible", index, count);
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index));
  try {
    require_compiler_for(10 * card.major + card.minor);
    const OnDevice current(index);
    check_once(index, card, cpu);
    return make_backend(index, settings).release();
  } catch (const Error& error) {
    fail(card.name, "{}", error.what());
  }
}

}  // namespace spool::cuda
