#pragma once

#include <cstddef>
#include <deque>
#include <mutex>

#include "kernels/cuda/context.h"

namespace spool::cuda {

/// Copies from the host without waiting for the GPU. The bytes go into a ring of pinned buffers, from which the stream
/// takes them in its own time; a copy from pageable memory would first wait for all the work that is queued.
///
/// Large pieces cross the bus on a stream of their own, beside the kernels. Those may still be using the destination,
/// so a piece lands in the ring's own device memory, and is moved from there when its turn comes.
class Uploads {
 public:
  explicit Uploads(Context& context) : context_(context) {}

  /// The host's memory has been read when this returns.
  void copy(const void* host, void* device, std::size_t bytes);

 private:
  struct Slot {
    Handle<void*, cudaFreeHost> memory;
    Event emptied = make_event();
    Event landed = make_event();
    Handle<void*, cudaFree> landing{[](void** /*none*/) {}};  ///< From the slot's first large piece on.
  };

  /// The slot that has waited longest, or a new one if the GPU still needs that and the ring may grow.
  Slot take_slot();

  /// Starts a piece on its way, and returns where the main stream takes it from.
  const void* send_ahead(Slot& slot, std::size_t bytes);

  Context& context_;
  Stream bus_ = make_stream();
  std::mutex mutex_;
  std::deque<Slot> ring_;
  std::size_t landings_ = 0;
};

}  // namespace spool::cuda
