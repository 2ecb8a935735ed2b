#include "src/compile/plan/memory_plan.h"

#include <algorithm>
#include <optional>

#include "src/compile/graph/program_editor.h"
#include "src/compile/plan/arena_layout.h"

namespace spool::graph {
namespace {

class Planner {
 public:
  /// `serial` is the plan without regard to streams, by which the budgets go; null in order to make that one.
  Planner(const Graph& graph, const DefUse& uses, const Schedule& schedule, const MemoryPlan* serial)
      : graph_(graph), uses_(uses), schedule_(schedule), serial_(serial), owns_memory_(graph.buffers.size()) {
    plan_.buffers.resize(graph.buffers.size());
  }

  MemoryPlan run(std::span<const std::size_t> workspace_bytes) {
    plan_.workspace_bytes.assign(workspace_bytes.begin(), workspace_bytes.end());
    for (int position = 0; const Instruction& instruction : graph_.instructions) {
      instruction.for_each_view([&](const View& view, bool /*written*/) {
        if (graph_.is_temporary(view) && plan_.buffers[buffer_of(view)].arena < 0) assign(view, position);
      });
      if (!workspace_bytes.empty()) add_workspace(position, static_cast<int64_t>(workspace_bytes[position]));
      instruction.for_each_view([&](const View& view, bool /*written*/) {
        if (uses_[view].last() == position) release(buffer_of(view));
      });
      ++position;
    }
    for (std::size_t arena = 0; arena < layouts_.size(); ++arena) plan_.arenas[arena].bytes = layouts_[arena].size();
    return std::move(plan_);
  }

 private:
  int64_t bytes_of(int buffer) const {
    return std::max<int64_t>(ceil_div(uses_[buffer].end - aligned_begin(uses_[buffer]), kAlignment), 1) * kAlignment;
  }

  StreamPositions users_of(const Uses& uses) const {
    StreamPositions users{};
    users.fill(-1);
    for (const SmallVector<int>* positions : {&uses.reads, &uses.writes}) {
      for (const int position : *positions) {
        int& latest = users[schedule_.streams[position]];
        latest = std::max(latest, position);
      }
    }
    return users;
  }

  /// A program can write over an input that it is the last to read, which saves bringing other memory into cache.
  std::optional<int> replaceable_input(int position, const View& output) const {
    const Instruction& instruction = graph_.instructions[position];
    const ir::Pointwise* call = instruction.kernel.program();
    if (call == nullptr || output.shape != call->shape) return std::nullopt;
    const auto index = &output - call->outputs().data();
    if (index < 0 || index >= stored_outputs(instruction.kernel)) return std::nullopt;
    const auto is_only_view = [&](const View& view) {
      return instruction.all_views(
          [&](const View& other, bool) { return &other == &view || buffer_of(other) != buffer_of(view); });
    };
    const Uses& own = uses_[output];
    for (const View& input : call->inputs()) {
      if (!input.present() || !owns_memory_[buffer_of(input)]) continue;
      const Uses& uses = uses_[input];
      if (uses.last() == position && uses.begin == own.begin && uses.end == own.end &&
          offset_of(input) == offset_of(output) &&
          is_same(input, {input.data, output.dtype, output.shape, output.strides}) && is_only_view(input) &&
          is_only_view(output) && are_done(users_of(uses), schedule_.follows[position])) {
        return buffer_of(input);
      }
    }
    return std::nullopt;
  }

  MemoryPlan::Place take(Device device, int64_t bytes, int position) {
    const auto arena = std::ranges::find(plan_.arenas, device, &MemoryPlan::Arena::device) - plan_.arenas.begin();
    if (arena == std::ssize(plan_.arenas)) {
      constexpr int64_t kAlwaysSpare = int64_t{16} << 20;
      const bool has_streams = serial_ != nullptr && backend_of(device).traits.captures_graphs;
      plan_.arenas.push_back({device});
      layouts_.emplace_back(has_streams ? serial_->arenas[arena].bytes * 9 / 8 + kAlwaysSpare : 0);
    }
    return {static_cast<int>(arena), layouts_[arena].take(bytes, schedule_.follows[position])};
  }

  void assign(const View& view, int position) {
    const int buffer = buffer_of(view);
    if (const std::optional<int> input = replaceable_input(position, view)) {
      plan_.buffers[buffer] = plan_.buffers[*input];
      owns_memory_[*input] = false;
    } else {
      plan_.buffers[buffer] = take(graph_.buffers[buffer].device, bytes_of(buffer), position);
      plan_.buffers[buffer].offset -= aligned_begin(uses_[buffer]);
    }
    owns_memory_[buffer] = true;
  }

  void release(int buffer) {
    if (!owns_memory_[buffer]) return;
    owns_memory_[buffer] = false;
    const auto [arena, offset] = plan_.buffers[buffer];
    layouts_[arena].give_back(offset + aligned_begin(uses_[buffer]), bytes_of(buffer), users_of(uses_[buffer]));
  }

  void add_workspace(int position, int64_t bytes) {
    MemoryPlan::Place& place = plan_.workspaces.emplace_back();
    if (bytes == 0) return;
    place = take(graph_.instructions[position].device, bytes, position);
    layouts_[place.arena].give_back(place.offset, bytes, users_of({.reads = {}, .writes = {position}}));
  }

  const Graph& graph_;
  const DefUse& uses_;
  const Schedule& schedule_;
  const MemoryPlan* serial_;
  std::vector<bool> owns_memory_;
  std::vector<ArenaLayout> layouts_;
  MemoryPlan plan_;
};

}  // namespace

std::size_t MemoryPlan::bytes() const {
  std::size_t total = 0;
  for (const Arena& arena : arenas) total += arena.bytes;
  return total;
}

MemoryPlan plan_memory(const Graph& graph, const Schedule& schedule, std::span<const std::size_t> workspace_bytes) {
  const DefUse uses(graph);
  MemoryPlan serial = Planner(graph, uses, schedule, nullptr).run(workspace_bytes);
  // The first run, which measures the workspaces, launches its kernels one by one.
  if (!schedule.has_captures() || workspace_bytes.empty()) return serial;
  return Planner(graph, uses, schedule, &serial).run(workspace_bytes);
}

}  // namespace spool::graph
