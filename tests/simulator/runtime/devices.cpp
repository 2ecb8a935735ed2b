#include <cuda.h>

#include <cstring>

#include "tests/simulator/machine/stream.h"

namespace spool::simulator {
namespace {

thread_local int thread_device = 0;

void require_device(int device) {
  require(machine().options.devices > 0, cudaErrorNoDevice);
  require(device >= 0 && device < machine().options.devices, cudaErrorInvalidDevice);
}

CUresult get_device(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult get_primary_context_state(CUdevice device, unsigned* flags, int* is_active) {
  return enter("cuDevicePrimaryCtxGetState", CUDA_ERROR_INVALID_DEVICE, [&] {
    require_device(device);
    *flags = 0;
    *is_active = machine().contexts.contains(device) ? 1 : 0;
  });
}

}  // namespace

int current_device() {
  require_device(thread_device);
  machine().contexts.insert(thread_device);
  return thread_device;
}

SPOOL_ENTRY cudaError_t cudaGetDeviceCount(int* count) {
  return enter_runtime(__func__, [&] {
    *count = machine().options.devices;
    require_device(0);
  });
}

SPOOL_ENTRY cudaError_t cudaGetDevice(int* device) {
  return enter_runtime(__func__, [&] { *device = thread_device; });
}

// Since CUDA 12, this makes a context.
SPOOL_ENTRY cudaError_t cudaSetDevice(int device) {
  return enter_runtime(__func__, [&] {
    require_device(device);
    thread_device = device;
    current_device();
  });
}

SPOOL_ENTRY cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return enter_runtime("cudaGetDeviceProperties", [&] {
    require_device(device);
    *properties = {};
    fmt::format_to(properties->name, "{} (simulated)", chip().name);
    // A card with a defect is another card, which has not passed Spool's check.
    fmt::format_to(properties->uuid.bytes, "{:.7}/{}/{:.4}", chip().key, device, machine().options.defect);
    properties->major = chip().architecture / 10;
    properties->minor = chip().architecture % 10;
    properties->totalGlobalMem = machine().options.memory_bytes();
    properties->multiProcessorCount = chip().multiprocessors;
    properties->maxBlocksPerMultiProcessor = chip().blocks_per_multiprocessor;
    properties->maxThreadsPerMultiProcessor = chip().threads_per_multiprocessor;
    properties->maxThreadsPerBlock = 1024;
    properties->warpSize = 32;
    properties->sharedMemPerBlock = 48 << 10;
    properties->sharedMemPerBlockOptin = chip().shared_bytes;
    properties->reservedSharedMemPerBlock = chip().reserved_shared_bytes();
    properties->clusterLaunch = chip().architecture >= 90 ? 1 : 0;
    std::ranges::copy(std::array{INT32_MAX, 65535, 65535}, properties->maxGridSize);
  });
}

SPOOL_ENTRY cudaError_t cudaDriverGetVersion(int* version) {
  return enter_runtime(__func__, [&] { *version = CUDART_VERSION; });
}

SPOOL_ENTRY cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                                         unsigned long long /*flags*/,
                                                         cudaDriverEntryPointQueryResult* /*status*/) {
  return enter_runtime(__func__, [&] {
    if (std::strcmp(symbol, "cuDeviceGet") == 0) {
      *function = reinterpret_cast<void*>(get_device);
    } else if (std::strcmp(symbol, "cuDevicePrimaryCtxGetState") == 0) {
      *function = reinterpret_cast<void*>(get_primary_context_state);
    } else {
      stop("{} is not simulated", symbol);
    }
  });
}

SPOOL_ENTRY cudaError_t cudaDeviceSynchronize() {
  return enter_runtime(__func__, [] {
    for (const Stream* stream : all_streams()) {
      if (stream->device == current_device()) forbid_during(stream->capture);
    }
    drain(current_device());
  });
}

SPOOL_ENTRY cudaError_t cudaGetLastError() {
  enter_runtime(__func__, [] {});
  return std::exchange(last_error, cudaSuccess);
}

}  // namespace spool::simulator
