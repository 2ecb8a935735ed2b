#include "kernels/cuda/context.h"

#include <utility>

#include "kernels/common/fault.h"
#include "kernels/cuda/codegen/compiler.h"

namespace spool::cuda {
namespace {

constexpr std::size_t kCachedKernels = 4096;

thread_local GraphStream* capturing = nullptr;

Allocator::System device_memory(int device) {
  const auto allocate = [device](std::size_t bytes) -> void* {
    const OnDevice current(device);
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status != cudaErrorMemoryAllocation) {
      check(status);
      return block;
    }
    cudaGetLastError();
    return nullptr;
  };
  // cudaFree waits for the work that may still use the block.
  const auto free = [device](void* block, std::size_t /*bytes*/) {
    const OnDevice current(device);
    cudaFree(block);
  };
  return {fmt::format("cuda:{}", device), allocate, free};
}

}  // namespace

GraphStream::Scope::Scope(GraphStream& stream) { capturing = &stream; }
GraphStream::Scope::~Scope() { capturing = nullptr; }

GraphStream::GraphStream(Context& context, int index)
    : index(index), stream(make_stream()), counters(context.make_counters()) {}

Context::Context(int device)
    : device_(device),
      stream_(make_stream()),
      faults_([](FaultRecord** record) {
        check(cudaHostAlloc(reinterpret_cast<void**>(record), sizeof(FaultRecord), cudaHostAllocMapped));
        **record = {};
      }),
      allocator_(device_memory(device)),
      counters_(make_counters()),
      kernels_(kCachedKernels) {
  check(cudaGetDeviceProperties(&properties_, device));
}

ChipLimits Context::limits() const {
  constexpr int kPortableClusterBlocks = 8;
  return {properties_.multiProcessorCount, static_cast<int>(properties_.sharedMemPerBlockOptin),
          properties_.clusterLaunch != 0 ? kPortableClusterBlocks : 1};
}

cudaStream_t Context::stream() const { return (is_capturing() ? capturing->stream : stream_).get(); }
unsigned* Context::counters() const {
  return reinterpret_cast<unsigned*>((is_capturing() ? capturing->counters : counters_).data());
}

void Context::keep(std::shared_ptr<const void> primitive) {
  if (is_capturing()) capturing->primitives.push_back(std::move(primitive));
}

bool Context::is_capturing() { return capturing != nullptr; }

std::optional<int> Context::captured_stream() {
  return is_capturing() ? std::optional(capturing->index) : std::nullopt;
}

Buffer Context::make_counters() {
  Buffer counters(allocator_, kReductionCounters * sizeof(unsigned));
  check(cudaMemsetAsync(counters.data(), 0, kReductionCounters * sizeof(unsigned), stream_.get()));
  return counters;
}

void Context::launch(const KernelLaunch& launch) {
  const OnDevice current(device_);
  const auto kernel = kernels_.get(launch.key, [&] { return load(launch); });
  keep(kernel);
  if (launch.blocks > properties_.maxGridSize[0]) fail("CUDA", "a grid of {} blocks is too large", launch.blocks);
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension, .pad = {}, .val = {}};
  cluster.val.clusterDim = {static_cast<unsigned>(launch.cluster_blocks), 1, 1};
  const cudaLaunchConfig_t configuration{.gridDim = dim3(launch.blocks, launch.grid_rows),
                                         .blockDim = dim3(kBlockThreads),
                                         .dynamicSmemBytes = static_cast<std::size_t>(launch.shared_bytes),
                                         .stream = stream(),
                                         .attrs = &cluster,
                                         .numAttrs = launch.cluster_blocks > 1 ? 1U : 0U};
  void* arguments = const_cast<int64_t*>(launch.arguments.data());
  check(cudaLaunchKernelExC(&configuration, kernel->function, &arguments));
}

float Context::milliseconds(const std::function<void()>& queue) const {
  const auto record = [&](cudaEvent_t* event) {
    check(cudaEventCreate(event));
    check(cudaEventRecord(*event, stream()));
  };
  const Event start(record);
  queue();
  const Event stop(record);
  check(cudaEventSynchronize(stop.get()));
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, start.get(), stop.get()));
  return elapsed;
}

void Context::synchronize() {
  const OnDevice current(device_);
  check(cudaStreamSynchronize(stream()));
  if (faults_.get()->fault == 0) return;
  const auto [fault, value, limit] = std::exchange(*faults_.get(), {});
  throw_fault(static_cast<Fault>(fault), value, limit);
}

void Context::wait() const noexcept {
  try {
    const OnDevice current(device_);
    check(cudaStreamSynchronize(stream_.get()));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see the declaration.
  }
}

void Context::read(const void* device, void* host, std::size_t bytes) const {
  const OnDevice current(device_);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream()));
  check(cudaStreamSynchronize(stream()));
}

// A launch of it may still be queued.
void Context::unload(cudaLibrary_t library) {
  cudaDeviceSynchronize();
  cudaLibraryUnload(library);
}

Context::Kernel Context::load(const KernelLaunch& launch) {
  const std::string code = cached_kernel(launch.source(), 10 * properties_.major + properties_.minor);
  Kernel kernel{decltype(Kernel::library)([&](cudaLibrary_t* library) {
                  check(cudaLibraryLoadData(library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
                }),
                nullptr};
  check(cudaLibraryGetKernel(&kernel.function, kernel.library.get(), "kernel"));
  // Beyond 48 KiB, a kernel has to ask.
  if (launch.shared_bytes > 0) {
    check(cudaKernelSetAttributeForDevice(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          limits().shared_bytes, device_));
  }
  void* variable = nullptr;
  void* record = nullptr;
  check(cudaLibraryGetGlobal(&variable, nullptr, kernel.library.get(), "fault_record"));
  check(cudaHostGetDevicePointer(&record, faults_.get(), 0));
  check(cudaMemcpyAsync(variable, static_cast<const void*>(&record), sizeof(record), cudaMemcpyHostToDevice,
                        stream_.get()));
  return kernel;
}

}  // namespace spool::cuda
