#include "tests/simulator/machine/stream.h"

#include <map>

namespace spool::simulator {
namespace {

/// A driver's queue is finite too.
constexpr std::size_t kMostQueued = 2048;

}  // namespace

std::set<Stream*>& all_streams() {
  static auto& streams = *new std::set<Stream*>();
  return streams;
}

Stream& stream_of(cudaStream_t handle) {
  if (handle != nullptr) {
    if (!all_streams().contains(handle)) stop("a stream was used after it had been destroyed");
    return *handle;
  }
  static auto& defaults = *new std::map<int, Stream>();
  Stream& stream = defaults.try_emplace(current_device(), Stream{current_device()}).first->second;
  all_streams().insert(&stream);
  return stream;
}

TaskPointer enqueue(Stream& stream, Work work, TaskPointer other) {
  TaskPointer task = make_task(std::move(work), {stream.last(), std::move(other)});
  if (stream.capture) {
    require(!stream.capture->is_invalid, cudaErrorStreamCaptureInvalidated);
    return stream.last_captured = stream.capture->tasks.emplace_back(std::move(task));
  }
  if (stream.queue.size() >= kMostQueued) finish(stream.queue[kMostQueued / 2]);
  while (!stream.queue.empty() && stream.queue.front()->is_done()) stream.queue.pop_front();
  return stream.queue.emplace_back(std::move(task));
}

TaskPointer launch(Stream& stream, Work work) {
  require(stream.device == current_device(), cudaErrorInvalidResourceHandle);
  work.is_launch = true;
  if (!stream.capture) {
    count(work);
    ++machine().counts.single_launches;
  }
  return enqueue(stream, std::move(work));
}

void forbid_during(const std::shared_ptr<Capture>& capture, cudaError_t status) {
  if (capture) capture->is_invalid = true;
  require(capture == nullptr, status);
}

void forbid_during_strict_captures() {
  for (const Stream* stream : all_streams()) {
    const std::shared_ptr<Capture>& capture = stream->capture;
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode == cudaStreamCaptureModeGlobal || capture->thread == std::this_thread::get_id())
      forbid_during(capture);
  }
}

void drain(int device) {
  std::vector<TaskPointer> ends;
  for (const Stream* stream : all_streams()) {
    if (stream->device == device && !stream->queue.empty()) ends.push_back(stream->queue.back());
  }
  finish(make_task({}, std::move(ends)));
}

}  // namespace spool::simulator
