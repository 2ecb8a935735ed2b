#include "kernels/cuda/capture.h"

#include <deque>
#include <memory>
#include <optional>

namespace spool::cuda {
namespace {

using Graph = Handle<cudaGraph_t, cudaGraphDestroy>;

/// An instantiated graph with everything that its launches point to.
struct Captured {
  explicit Captured(Context& context) {
    for (int index = 0; index < CapturedTask::kStreams; ++index) streams.emplace_back(context, index);
  }

  std::deque<GraphStream> streams;
  std::optional<Handle<cudaGraphExec_t, cudaGraphExecDestroy>> executable;
};

Event mark(cudaStream_t stream) {
  Event event = make_event();
  check(cudaEventRecord(event.get(), stream));
  return event;
}

// Within a capture, events become the graph's edges. Every stream forks from the first, and joins it again.
void issue(std::deque<GraphStream>& streams, const std::vector<CapturedTask>& tasks) {
  const Event start = mark(streams[0].stream.get());
  for (int stream = 1; stream < CapturedTask::kStreams; ++stream)
    check(cudaStreamWaitEvent(streams[stream].stream.get(), start.get()));
  std::vector<Event> finished;
  for (const CapturedTask& task : tasks) {
    GraphStream& own = streams[task.stream];
    for (const int earlier : task.waits_for) check(cudaStreamWaitEvent(own.stream.get(), finished[earlier].get()));
    const GraphStream::Scope current(own);
    task.run();
    finished.push_back(mark(own.stream.get()));
  }
  for (int stream = 1; stream < CapturedTask::kStreams; ++stream) {
    check(cudaStreamWaitEvent(streams[0].stream.get(), mark(streams[stream].stream.get()).get()));
  }
}

}  // namespace

std::function<void()> capture_graph(Context& context, const std::vector<CapturedTask>& tasks) {
  const OnDevice current(context.device());
  const auto captured = std::make_shared<Captured>(context);
  cudaStream_t origin = captured->streams[0].stream.get();
  // The relaxed mode lets other threads carry on.
  check(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
  try {
    issue(captured->streams, tasks);
  } catch (...) {
    const Graph abandoned([&](cudaGraph_t* graph) { cudaStreamEndCapture(origin, graph); });
    cudaGetLastError();
    throw;
  }
  const Graph graph([&](cudaGraph_t* created) { check(cudaStreamEndCapture(origin, created)); });
  captured->executable.emplace([&](cudaGraphExec_t* created) { check(cudaGraphInstantiate(created, graph.get(), 0)); });
  return [&context, captured] {
    const OnDevice launching(context.device());
    check(cudaGraphLaunch(captured->executable->get(), context.stream()));
  };
}

}  // namespace spool::cuda
