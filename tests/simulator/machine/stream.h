#pragma once

#include <deque>
#include <thread>

#include "tests/simulator/machine/machine.h"
#include "tests/simulator/machine/task.h"

namespace spool::simulator {

struct Capture {
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<TaskPointer> tasks = {};
  bool is_invalid = false;
  bool has_ended = false;
};

}  // namespace spool::simulator

/// CUDA's headers leave this type to the driver.
struct CUstream_st {  // NOLINT(readability-identifier-naming)
  int device;
  std::deque<spool::simulator::TaskPointer> queue = {};  ///< What may not have run yet.

  // While it is being captured.
  std::shared_ptr<spool::simulator::Capture> capture = nullptr;
  spool::simulator::TaskPointer last_captured = nullptr;

  spool::simulator::TaskPointer last() const {
    if (capture) return last_captured;
    return queue.empty() ? nullptr : queue.back();
  }
};

namespace spool::simulator {

using Stream = CUstream_st;

/// Every stream that has been made and still has work or a handle.
std::set<Stream*>& all_streams();

/// Null stands for the current device's default stream, which here waits for no other.
Stream& stream_of(cudaStream_t handle);

/// Queues or captures work, which also waits for `other`.
TaskPointer enqueue(Stream& stream, Work work, TaskPointer other = nullptr);

/// The same for a kernel or a library's call, which must be on the current device.
TaskPointer launch(Stream& stream, Work work);

/// Refuses a call, and invalidates the capture, if there is one.
void forbid_during(const std::shared_ptr<Capture>& capture, cudaError_t status = cudaErrorStreamCaptureUnsupported);

/// For calls such as cudaMalloc, which only the relaxed mode of capture allows.
void forbid_during_strict_captures();

/// Runs all the work that is queued on a device.
void drain(int device);

}  // namespace spool::simulator
