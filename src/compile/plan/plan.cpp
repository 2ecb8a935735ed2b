#include "src/compile/plan/plan.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "src/base/finally.h"
#include "src/compile/graph/describe.h"

namespace spool::graph {
namespace {

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Graph optimized(const Trace& trace, const Placement& placement, Purpose purpose) {
  Graph graph = lower(trace);
  optimize(graph, placement, purpose);
  if (purpose != Purpose::single_inference) graph.instructions.shrink_to_fit();
  return graph;
}

/// Takes back the memory of the held results that a failed run did not get to, so that reading them throws.
void discard_unreached(const Graph& graph, const Trace& trace, int done) {
  const DefUse uses(graph);
  for (int buffer = 0; buffer < std::ssize(trace.entries()); ++buffer) {
    if (graph.buffers[buffer].role == BufferInfo::Role::held && uses[buffer].first_write() >= done)
      trace.lasting(buffer)->buffer = Buffer();
  }
}

}  // namespace

Plan::Plan(const Trace& trace, const Placement& placement, Purpose purpose, ConstantPool& pool)
    : build_seconds_(-now()),
      op_count_(trace.step_count()),
      purpose_(purpose),
      graph_(optimized(trace, placement, purpose)),
      schedule_(graph_.instructions),
      prologues_(Prologue::of(graph_, trace, pool)),
      memory_(std::make_shared<MemoryPlan>(plan_memory(graph_, schedule_, {}))) {
  for (const Prologue& each : prologues_)
    kept_weights_.insert(kept_weights_.end(), each.sources().begin(), each.sources().end());
  for (const Instruction& each : graph_.instructions) {
    if (each.packing.owner == Packing::Owner::buffer && graph_.is_outside(*each.kernel.weight()))
      kept_weights_.push_back(buffer_of(*each.kernel.weight()));
  }
  temporary_bytes_ = memory_->bytes();
  build_seconds_ += now();
}

bool Plan::run(const Trace& trace, int& failed_step) {
  note_weights(trace);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const MemoryPlan> memory = memory_;
  std::unique_ptr<Frame> frame;
  if (!idle_frames_.empty()) {
    frame = std::move(idle_frames_.back());
    idle_frames_.pop_back();
  }
  lock.unlock();

  if (!frame) frame = std::make_unique<Frame>(graph_, schedule_);
  const Finally give_back([&] {
    frame->rest();
    const std::scoped_lock again(mutex_);
    idle_frames_.push_back(std::move(frame));
  });
  if (!run_in(*frame, memory, trace, failed_step)) return false;

  // What a library's kernel needs is known only once it has run.
  if (purpose_ != Purpose::single_inference && memory->workspaces.size() < graph_.instructions.size()) {
    auto measured = std::make_shared<MemoryPlan>(plan_memory(graph_, schedule_, frame->workspace_bytes()));
    const std::scoped_lock again(mutex_);
    if (memory_ == memory) memory_ = std::move(measured);
  }
  return true;
}

bool Plan::run_in(Frame& frame, const std::shared_ptr<const MemoryPlan>& memory, const Trace& trace, int& failed_step) {
  int done = 0;
  try {
    Bindings& bindings = frame.bind(trace, memory);
    SmallVector<std::shared_ptr<const Constants>> constants;
    for (const Prologue& each : prologues_) {
      if (!constants.emplace_back(each.bind(trace, bindings))->are_finite) return false;
    }
    frame.run(done);
    return true;
  } catch (...) {
    if (done < std::ssize(graph_.instructions)) failed_step = graph_.instructions[done].step;
    discard_unreached(graph_, trace, done);
    throw;
  }
}

void Plan::note_weights(const Trace& trace) {
  if (kept_weights_.empty()) return;
  std::uint64_t digest = 0;
  const auto mix = [&](std::uint64_t word) { digest = (std::rotl(digest, 23) ^ word) * 0x9E3779B97F4A7C15U; };
  for (const int buffer : kept_weights_) {
    mix(std::bit_cast<std::uint64_t>(trace.address(buffer)));
    mix(trace.lasting(buffer)->version);
  }
  for (const Prologue& each : prologues_) {
    for (const int slot : each.scalars()) mix(std::bit_cast<std::uint64_t>(trace.literals()[slot].as<double>()));
  }
  changes_in_a_row_ = weights_digest_.exchange(digest) == digest ? 0 : changes_in_a_row_ + 1;
}

std::size_t Plan::kept_bytes() const {
  constexpr std::size_t kBytesPerKernel = sizeof(Instruction) + 4 * sizeof(View);
  const std::scoped_lock lock(mutex_);
  std::size_t bytes =
      (graph_.instructions.size() * (1 + idle_frames_.size()) + graph_.prologue.size()) * kBytesPerKernel;
  for (const Prologue& each : prologues_) bytes += each.kept_bytes();
  for (const std::unique_ptr<Frame>& frame : idle_frames_) bytes += frame->kept_bytes();
  return bytes;
}

PlanReport Plan::report() const {
  PlanReport report = describe(graph_);
  report.ops = op_count_;
  report.build_seconds = build_seconds_;
  const std::scoped_lock lock(mutex_);
  report.arena_bytes = temporary_bytes_;
  report.workspace_bytes = memory_->bytes() - std::min(memory_->bytes(), temporary_bytes_);
  if (idle_frames_.empty()) return report;
  report.is_one_launch = idle_frames_.back()->is_one_launch();
  report.text += idle_frames_.back()->capture_problems();
  return report;
}

}  // namespace spool::graph
