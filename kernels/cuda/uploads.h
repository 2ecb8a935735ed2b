#pragma once

#include <cstddef>
#include <deque>
#include <mutex>

#include "kernels/cuda/context.h"

namespace spool::cuda {

/// Copies from the host without waiting for the GPU. The bytes go into a ring of pinned buffers, from which the stream
/// takes them in its own time; a copy from pageable memory would first wait for all the work that is queued.
class Uploads {
 public:
  explicit Uploads(Context& context) : context_(context) {}

  /// The host's memory has been read when this returns.
  void copy(const void* host, void* device, std::size_t bytes);

 private:
  struct Slot {
    Handle<void*, cudaFreeHost> memory;
    Event emptied;
  };

  /// The slot that has waited longest, or a new one if the GPU still needs that and the ring may grow.
  Slot take_slot();

  Context& context_;
  std::mutex mutex_;
  std::deque<Slot> ring_;
};

}  // namespace spool::cuda
