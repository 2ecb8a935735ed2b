#include "kernels/cuda/uploads.h"

#include <algorithm>
#include <cstring>

namespace spool::cuda {
namespace {

constexpr std::size_t kSlotBytes = std::size_t{4} << 20;
constexpr std::size_t kMostSlots = 64;
constexpr std::size_t kMemoryPerLandingByte = 128;
constexpr std::size_t kLeastSentAhead = std::size_t{256} << 10;

}  // namespace

void Uploads::copy(const void* host, void* device, std::size_t bytes) {
  const OnDevice current(context_.device());
  const std::scoped_lock lock(mutex_);
  for (std::size_t done = 0; done < bytes; done += kSlotBytes) {
    const std::size_t count = std::min(kSlotBytes, bytes - done);
    Slot& slot = ring_.emplace_back(take_slot());
    std::memcpy(slot.memory.get(), static_cast<const std::byte*>(host) + done, count);
    check(cudaMemcpyAsync(static_cast<std::byte*>(device) + done, send_ahead(slot, count), count, cudaMemcpyDefault,
                          context_.stream()));
    check(cudaEventRecord(slot.emptied.get(), context_.stream()));
  }
}

const void* Uploads::send_ahead(Slot& slot, std::size_t bytes) {
  if (bytes < kLeastSentAhead) return slot.memory.get();
  const std::size_t most_landings = context_.properties().totalGlobalMem / kMemoryPerLandingByte / kSlotBytes;
  if (slot.landing.get() == nullptr && landings_ < most_landings) {
    slot.landing = decltype(slot.landing)([](void** memory) {
      if (cudaMalloc(memory, kSlotBytes) != cudaSuccess) cudaGetLastError();
    });
    if (slot.landing.get() != nullptr) ++landings_;
  }
  // With no memory to spare on the device, the piece waits for its turn on the host.
  if (slot.landing.get() == nullptr) return slot.memory.get();
  check(cudaMemcpyAsync(slot.landing.get(), slot.memory.get(), bytes, cudaMemcpyHostToDevice, bus_.get()));
  check(cudaEventRecord(slot.landed.get(), bus_.get()));
  check(cudaStreamWaitEvent(context_.stream(), slot.landed.get()));
  return slot.landing.get();
}

Uploads::Slot Uploads::take_slot() {
  if (ring_.empty() ||
      (ring_.size() < kMostSlots && cudaEventQuery(ring_.front().emptied.get()) == cudaErrorNotReady)) {
    return {
        decltype(Slot::memory)([](void** memory) { check(cudaHostAlloc(memory, kSlotBytes, cudaHostAllocDefault)); })};
  }
  check(cudaEventSynchronize(ring_.front().emptied.get()));
  Slot slot = std::move(ring_.front());
  ring_.pop_front();
  return slot;
}

}  // namespace spool::cuda
