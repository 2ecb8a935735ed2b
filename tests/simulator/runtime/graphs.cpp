#include "tests/simulator/machine/stream.h"

// NOLINTBEGIN(readability-identifier-naming)

struct CUgraph_st {
  int device;
  std::shared_ptr<const std::vector<spool::simulator::Work>> nodes;  ///< In the order in which they run.
};

struct CUgraphExec_st : CUgraph_st {};

// NOLINTEND(readability-identifier-naming)

namespace spool::simulator {

SPOOL_ENTRY cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return enter_runtime(__func__, [&] {
    require(stream != nullptr, cudaErrorStreamCaptureUnsupported);
    require(stream_of(stream).capture == nullptr, cudaErrorIllegalState);
    stream->capture = std::make_shared<Capture>(Capture{stream, mode});
  });
}

SPOOL_ENTRY cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return enter_runtime(__func__, [&] {
    *graph = nullptr;
    const std::shared_ptr<Capture> capture = stream_of(stream).capture;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == stream, cudaErrorStreamCaptureUnmatched);
    require(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread);
    const auto nodes = std::make_shared<std::vector<Work>>();
    for (const TaskPointer& task : schedule({&stream->last_captured, 1})) {
      if (task->work.run) nodes->push_back(task->work);
    }
    std::size_t captured_nodes = 0;
    for (const TaskPointer& task : std::exchange(capture->tasks, {})) {
      captured_nodes += task->work.run ? 1 : 0;
      task->after.clear();
    }
    capture->has_ended = true;
    for (Stream* each : all_streams()) {
      if (each->capture != capture) continue;
      each->capture = nullptr;
      each->last_captured = nullptr;
    }
    require(!capture->is_invalid && !has_defect("capture"), cudaErrorStreamCaptureInvalidated);
    require(nodes->size() == captured_nodes, cudaErrorStreamCaptureUnjoined);
    *graph = new CUgraph_st{stream->device, nodes};
  });
}

SPOOL_ENTRY cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                             unsigned long long /*flags*/) {
  return enter_runtime(__func__, [&] {
    require(graph != nullptr, cudaErrorInvalidValue);
    *executable = new CUgraphExec_st{*graph};
  });
}

SPOOL_ENTRY cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return enter_runtime(__func__, [&] {
    Stream& stream = stream_of(handle);
    forbid_during(stream.capture);
    require(stream.device == executable->device, cudaErrorInvalidValue);
    enqueue(stream, {[nodes = executable->nodes] { std::ranges::for_each(*nodes, perform); }});
    ++machine().counts.graph_launches;
    std::ranges::for_each(*executable->nodes, count);
  });
}

SPOOL_ENTRY cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return enter_runtime(__func__, [&] { delete graph; });
}

SPOOL_ENTRY cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return enter_runtime(__func__, [&] { delete executable; });
}

}  // namespace spool::simulator
