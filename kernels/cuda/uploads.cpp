#include "kernels/cuda/uploads.h"

#include <algorithm>
#include <cstring>

namespace spool::cuda {
namespace {

constexpr std::size_t kSlotBytes = std::size_t{4} << 20;
constexpr std::size_t kMostSlots = 64;

}  // namespace

void Uploads::copy(const void* host, void* device, std::size_t bytes) {
  const OnDevice current(context_.device());
  const std::scoped_lock lock(mutex_);
  for (std::size_t done = 0; done < bytes; done += kSlotBytes) {
    const std::size_t count = std::min(kSlotBytes, bytes - done);
    const Slot& slot = ring_.emplace_back(take_slot());
    std::memcpy(slot.memory.get(), static_cast<const std::byte*>(host) + done, count);
    check(cudaMemcpyAsync(static_cast<std::byte*>(device) + done, slot.memory.get(), count, cudaMemcpyHostToDevice,
                          context_.stream()));
    check(cudaEventRecord(slot.emptied.get(), context_.stream()));
  }
}

Uploads::Slot Uploads::take_slot() {
  if (ring_.empty() ||
      (ring_.size() < kMostSlots && cudaEventQuery(ring_.front().emptied.get()) == cudaErrorNotReady)) {
    return {
        decltype(Slot::memory)([](void** memory) { check(cudaHostAlloc(memory, kSlotBytes, cudaHostAllocDefault)); }),
        Event([](cudaEvent_t* event) { check(cudaEventCreateWithFlags(event, cudaEventDisableTiming)); })};
  }
  check(cudaEventSynchronize(ring_.front().emptied.get()));
  Slot slot = std::move(ring_.front());
  ring_.pop_front();
  return slot;
}

}  // namespace spool::cuda
