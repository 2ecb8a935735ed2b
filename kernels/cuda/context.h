#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/codegen/launch.h"
#include "kernels/cuda/handle.h"
#include "src/runtime/lru_cache.h"

namespace spool::cuda {

class Context;

/// One stream of a graph that is being captured. Streams run side by side, and long after the capture, so each has
/// counters of its own, and keeps the primitives of its kernels for as long as it lives.
struct GraphStream {
  /// While it lives, this thread's launches go to the stream.
  class Scope {
   public:
    explicit Scope(GraphStream& stream);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  GraphStream(Context& context, int index);

  int index;
  Stream stream;
  Buffer counters;
  std::vector<std::shared_ptr<const void>> primitives;
};

/// One GPU: its memory, its kernels and the one stream that all work goes to. With a single stream, memory can be
/// reused as soon as the work on it has been queued.
class Context {
 public:
  explicit Context(int device);

  int device() const { return device_; }
  const cudaDeviceProp& properties() const { return properties_; }
  ChipLimits limits() const;

  Allocator& allocator() { return allocator_; }

  // During a capture, these two are the graph stream's.
  cudaStream_t stream() const;
  /// The `kReductionCounters` zeros that split reductions count with.
  unsigned* counters() const;

  /// Keeps a primitive alive for a graph that is being captured.
  static void keep(std::shared_ptr<const void> primitive);
  static bool is_capturing();
  /// The index of the stream that is being captured, if any.
  static std::optional<int> captured_stream();

  /// Memory for `counters`.
  Buffer make_counters();

  /// Compiles the kernel at its first use.
  void launch(const KernelLaunch& launch);

  /// How long the GPU takes over the work that `queue` gives it. This waits for that.
  float milliseconds(const std::function<void()>& queue) const;

  /// Waits for the stream, and throws if a kernel has noted a fault since the last time.
  void synchronize();

  /// Only waits. CUDA's own errors of queued work persist, so the next call reports those too.
  void wait() const noexcept;

  /// Copies to the host, and waits for that. It leaves the faults that kernels have noted to `synchronize`.
  void read(const void* device, void* host, std::size_t bytes) const;

 private:
  static void unload(cudaLibrary_t library);

  struct Kernel {
    Handle<cudaLibrary_t, unload> library;
    cudaKernel_t function;
  };

  Kernel load(const KernelLaunch& launch);

  int device_;
  cudaDeviceProp properties_{};
  Stream stream_;
  Handle<FaultRecord*, cudaFreeHost> faults_;
  Allocator allocator_;
  Buffer counters_;
  LruCache<Kernel> kernels_;
};

/// The largest power of two, up to `most`, that an address is a multiple of. Vendors' kernels are chosen by it.
inline std::uint32_t alignment_of(const void* address, std::uint32_t most) {
  return 1U << std::countr_zero(std::bit_cast<std::uint64_t>(address) | most);
}

}  // namespace spool::cuda
