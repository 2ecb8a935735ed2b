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
    for (int index = 0; index < ReplayTask::kLanes; ++index) lanes.emplace_back(context, index);
  }

  std::deque<Lane> lanes;
  std::optional<Handle<cudaGraphExec_t, cudaGraphExecDestroy>> executable;
};

Event mark(cudaStream_t stream) {
  Event event = make_event();
  check(cudaEventRecord(event.get(), stream));
  return event;
}

// Within a capture, events become the graph's edges. Every lane forks from the first, and joins it again.
void issue(std::deque<Lane>& lanes, const std::vector<ReplayTask>& tasks) {
  const Event start = mark(lanes[0].stream.get());
  for (int lane = 1; lane < ReplayTask::kLanes; ++lane)
    check(cudaStreamWaitEvent(lanes[lane].stream.get(), start.get()));
  std::vector<Event> finished;
  for (const ReplayTask& task : tasks) {
    Lane& lane = lanes[task.lane];
    for (const int earlier : task.waits_for) check(cudaStreamWaitEvent(lane.stream.get(), finished[earlier].get()));
    const Lane::Scope current(lane);
    task.run();
    finished.push_back(mark(lane.stream.get()));
  }
  for (int lane = 1; lane < ReplayTask::kLanes; ++lane) {
    check(cudaStreamWaitEvent(lanes[0].stream.get(), mark(lanes[lane].stream.get()).get()));
  }
}

}  // namespace

std::function<void()> capture_graph(Context& context, const std::vector<ReplayTask>& tasks) {
  const OnDevice current(context.device());
  const auto captured = std::make_shared<Captured>(context);
  cudaStream_t origin = captured->lanes[0].stream.get();
  // The relaxed mode lets kernels allocate their workspaces, and other threads carry on.
  check(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
  try {
    issue(captured->lanes, tasks);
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
