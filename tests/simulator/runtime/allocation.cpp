#include <cstring>

#include "tests/simulator/machine/memory.h"
#include "tests/simulator/machine/stream.h"

// Allocating, freeing, copying and filling.

namespace spool::simulator {
namespace {

/// Where the bytes of either side of a copy are, when its turn has come.
std::byte* side_of_copy(const void* address, std::size_t bytes, bool was_pinned) {
  if (is_device_address(address)) return bytes_at(address, bytes);
  if (was_pinned && !is_pinned(address)) stop("pinned memory was freed before a copy had run");
  return static_cast<std::byte*>(const_cast<void*>(address));
}

// Outside a capture, pageable memory has been read, or written, when the call returns.
TaskPointer copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, Stream& stream) {
  const bool to_device = is_device_address(to);
  const bool from_device = is_device_address(from);
  const std::array kinds{std::array{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                         std::array{cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
  require(kind == cudaMemcpyDefault || kind == kinds[from_device ? 1 : 0][to_device ? 1 : 0], cudaErrorInvalidValue);
  const bool to_pinned = is_pinned(to);
  const bool from_pinned = is_pinned(from);
  std::shared_ptr<std::string> staged;
  if (!from_device && !from_pinned && !stream.capture)
    staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  TaskPointer task = enqueue(stream, {[=] {
                               std::byte* destination = side_of_copy(to, bytes, to_pinned);
                               const std::byte* source =
                                   side_of_copy(staged ? staged->data() : from, bytes, from_pinned);
                               if (!machine().options.only_counts) std::memmove(destination, source, bytes);
                               if (machine().options.only_counts && !to_device) std::memset(destination, 0, bytes);
                             }});
  if (!to_device && !to_pinned && !stream.capture) finish(task);
  return task;
}

}  // namespace

SPOOL_ENTRY cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  return enter_runtime(__func__, [&] {
    forbid_during_strict_captures();
    *address = bytes > 0 ? allocate_on_device(current_device(), bytes) : nullptr;
    require(bytes == 0 || *address != nullptr, cudaErrorMemoryAllocation);
  });
}

SPOOL_ENTRY cudaError_t cudaFree(void* address) {
  return enter_runtime(__func__, [&] {
    forbid_during_strict_captures();
    current_device();
    if (address == nullptr) return;
    require(device_of(address) >= 0, cudaErrorInvalidValue);
    drain(device_of(address));
    require(free_on_device(address), cudaErrorInvalidValue);
  });
}

// The memory goes as early as it may, as the other work runs as late as it may.
SPOOL_ENTRY cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return enter_runtime(__func__, [&] {
    forbid_during(stream_of(stream).capture);
    finish(stream_of(stream).last());
    require(free_on_device(address), cudaErrorInvalidValue);
  });
}

SPOOL_ENTRY cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return enter_runtime(__func__, [&] {
    *total = machine().options.memory_bytes();
    *free = *total - used_bytes(current_device());
  });
}

SPOOL_ENTRY cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return enter_runtime(__func__, [&] {
    *attributes = {};
    attributes->device = device_of(address);
    if (attributes->device >= 0) attributes->type = cudaMemoryTypeDevice;
    if (is_pinned(address)) attributes->type = cudaMemoryTypeHost;
  });
}

SPOOL_ENTRY cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return enter_runtime(__func__, [&] {
    forbid_during_strict_captures();
    current_device();
    *address = allocate_pinned(bytes);
    require(*address != nullptr, cudaErrorMemoryAllocation);
  });
}

SPOOL_ENTRY cudaError_t cudaFreeHost(void* address) {
  return enter_runtime(__func__, [&] {
    forbid_during_strict_captures();
    drain(current_device());
    require(address == nullptr || free_pinned(address), cudaErrorInvalidValue);
  });
}

SPOOL_ENTRY cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return enter_runtime(__func__, [&] {
    require(is_pinned(on_host), cudaErrorInvalidValue);
    *on_device = on_host;
  });
}

SPOOL_ENTRY cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                                        cudaStream_t stream) {
  return enter_runtime(__func__, [&] { copy(to, from, bytes, kind, stream_of(stream)); });
}

SPOOL_ENTRY cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return enter_runtime(__func__, [&] {
    forbid_during_strict_captures();
    finish(copy(to, from, bytes, kind, stream_of(nullptr)));
  });
}

SPOOL_ENTRY cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  return enter_runtime(__func__, [&] {
    require(is_device_address(address), cudaErrorInvalidValue);
    enqueue(stream_of(stream), {[=] { std::memset(bytes_at(address, bytes), value, bytes); }});
  });
}

}  // namespace spool::simulator
