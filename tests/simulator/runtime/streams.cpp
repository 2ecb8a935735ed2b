#include "tests/simulator/machine/stream.h"

// Streams and events.

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  int device;
  bool is_timed;
  spool::simulator::TaskPointer task = nullptr;                  ///< Of its last record.
  std::shared_ptr<spool::simulator::Capture> capture = nullptr;  ///< If that was captured.
  int queries = 0;
};

namespace spool::simulator {
namespace {

/// A program that polls an event must see it pass in the end.
constexpr int kQueriesUntilDone = 200;

}  // namespace

SPOOL_ENTRY cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return enter_runtime(__func__, [&] { all_streams().insert(*stream = new Stream{current_device()}); });
}

SPOOL_ENTRY cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

SPOOL_ENTRY cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return enter_runtime(__func__, [&] {
    if (!stream_of(stream).queue.empty()) finish(stream->queue.back());
    all_streams().erase(stream);
    delete stream;
  });
}

SPOOL_ENTRY cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return enter_runtime(__func__, [&] {
    forbid_during(stream_of(stream).capture);
    finish(stream_of(stream).last());
  });
}

SPOOL_ENTRY cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  return enter_runtime(__func__, [&] {
    Stream& stream = stream_of(handle);
    if (event->task == nullptr) return;
    require(event->capture == nullptr || !event->capture->has_ended, cudaErrorInvalidValue);
    if (stream.capture == nullptr) stream.capture = event->capture;
    if (stream.capture != event->capture) forbid_during(stream.capture, cudaErrorStreamCaptureIsolation);
    enqueue(stream, {}, event->task);
  });
}

SPOOL_ENTRY cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return enter_runtime(__func__,
                       [&] { *event = new CUevent_st{current_device(), (flags & cudaEventDisableTiming) == 0}; });
}

SPOOL_ENTRY cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return enter_runtime(__func__, [&] { *event = new CUevent_st{current_device(), true}; });
}

SPOOL_ENTRY cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return enter_runtime(__func__, [&] { delete event; });
}

SPOOL_ENTRY cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return enter_runtime(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(event->device == stream.device, cudaErrorInvalidResourceHandle);
    *event = {event->device, event->is_timed, enqueue(stream, {}), stream.capture};
  });
}

SPOOL_ENTRY cudaError_t cudaEventQuery(cudaEvent_t event) {
  return enter_runtime(__func__, [&] {
    forbid_during(event->capture, cudaErrorCapturedEvent);
    if (++event->queries >= kQueriesUntilDone) finish(event->task);
    require(event->task == nullptr || event->task->is_done(), cudaErrorNotReady);
  });
}

SPOOL_ENTRY cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return enter_runtime(__func__, [&] {
    forbid_during(event->capture, cudaErrorCapturedEvent);
    finish(event->task);
  });
}

SPOOL_ENTRY cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return enter_runtime(__func__, [&] {
    require(start->is_timed && end->is_timed && start->task && end->task, cudaErrorInvalidResourceHandle);
    require(start->task->is_done() && end->task->is_done(), cudaErrorNotReady);
    *milliseconds = static_cast<float>(end->task->finished_at - start->task->finished_at);
  });
}

}  // namespace spool::simulator
