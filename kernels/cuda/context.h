#pragma once

#include <bit>
#include <cstdint>

#include "kernels/common/plan_cache.h"
#include "kernels/cuda/codegen/launch.h"
#include "kernels/cuda/handle.h"

namespace spool::cuda {

/// One GPU: its memory, its kernels and the one stream that all work goes to. With a single stream, memory can be
/// reused as soon as the work on it has been queued.
class Context {
 public:
  explicit Context(int device);

  int device() const { return device_; }
  const cudaDeviceProp& properties() const { return properties_; }
  cudaStream_t stream() const { return stream_.get(); }
  Allocator& allocator() { return allocator_; }

  /// Compiles the kernel at its first use.
  void launch(const KernelLaunch& launch);

  /// Waits for the stream, and throws if a kernel has noted a fault since the last time.
  void synchronize();

 private:
  static void unload(cudaLibrary_t library);

  struct Kernel {
    Handle<cudaLibrary_t, unload> library;
    cudaKernel_t function;
  };

  Kernel load(const std::string& source);

  int device_;
  cudaDeviceProp properties_{};
  Handle<cudaStream_t, cudaStreamDestroy> stream_;
  Handle<FaultRecord*, cudaFreeHost> faults_;
  Allocator allocator_;
  PlanCache<Kernel> kernels_;
};

/// The largest power of two, up to `most`, that an address is a multiple of. Vendors' kernels are chosen by it.
inline std::uint32_t alignment_of(const void* address, std::uint32_t most) {
  return 1U << std::countr_zero(std::bit_cast<std::uint64_t>(address) | most);
}

}  // namespace spool::cuda
