#include "src/compile/plan/plan.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

using Role = BufferInfo::Role;

Graph optimized(const Trace& trace, const Placement& placement, bool folds_constants) {
  Graph graph = lower(trace);
  remove_dead_code(graph);
  share_equal_results(graph);
  remove_dead_code(graph);
  regroup_lookups(graph);
  remove_dead_code(graph);
  merge_matmul_sums(graph);
  place(graph, placement);
  if (folds_constants) fold_constants(graph);
  fuse_programs(graph);
  remove_dead_code(graph);
  stack_independent_matmuls(graph);
  batch_updates(graph);
  group_transfers(graph);
  if (folds_constants) keep_packed_weights(graph);
  share_packed_weights(graph);
  return graph;
}

/// The longest runs of instructions that one device replays.
std::vector<std::span<const Instruction>> replayed_runs(std::span<const Instruction> instructions) {
  // A step that goes back and forth so often waits for its copies, not for its launches.
  constexpr std::size_t kMostRuns = 16;
  std::vector<std::span<const Instruction>> runs;
  for (auto end = instructions.begin(); runs.size() <= kMostRuns;) {
    const auto first = std::ranges::find_if(end, instructions.end(), &Instruction::is_replayed);
    if (first == instructions.end()) return runs;
    end = std::find_if(first, instructions.end(),
                       [&](const Instruction& each) { return !each.is_replayed() || each.device != first->device; });
    runs.emplace_back(first, end);
  }
  return {};
}

}  // namespace

Plan::Plan(const Trace& trace, const Placement& placement, bool folds_constants) : op_count_(trace.step_count()) {
  const auto start = std::chrono::steady_clock::now();
  graph_ = optimized(trace, placement, folds_constants);
  usage_ = graph_.usage();
  memory_ = plan_memory(graph_);
  bindings_.addresses.resize(graph_.buffers.size());
  // An arena takes the place of the many blocks that the op-by-op run left cached.
  constexpr std::size_t kLargeArena = std::size_t{128} << 20;
  for (const auto& [device, bytes] : memory_.arenas) {
    if (static_cast<std::size_t>(bytes) > kLargeArena) backend_of(device).allocator().empty_cache();
  }

  const std::vector<Usage> prologue_usage = graph_.usage(graph_.prologue);
  for (int buffer = 0; const Usage& usage : prologue_usage) {
    const BufferInfo& info = graph_.buffers[buffer];
    if (info.role == Role::outside && usage.reads > 0) sources_.push_back({buffer});
    if (info.role == Role::constant) {
      const int64_t bytes = usage.end - aligned_begin(usage);
      bindings_.addresses[buffer] =
          constants_.emplace_back(backend_of(info.device).allocator(), bytes).data() - aligned_begin(usage);
      constant_bytes_ += bytes;
    }
    ++buffer;
  }
  for (const Instruction& instruction : graph_.prologue) {
    for (const View& input : instruction.inputs) {
      if (input.literal_slot >= 0) source_scalars_.emplace_back(input.literal_slot, *input.literal);
    }
  }
  for (const auto run : replayed_runs(graph_.instructions)) replays_.emplace_back(graph_, usage_, run);
  build_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

bool Plan::run(const Trace& trace, int& failed_step) {
  // Unless addresses must stay fixed, the arena goes back to the allocator after the run, for other plans to use.
  std::vector<Buffer> passing_arenas;
  int done = 0;
  try {
    bind(trace, replays_.empty() ? passing_arenas : kept_arenas_);
    if (!refresh_constants(trace)) return false;
    const std::span<const Instruction> all = graph_.instructions;
    for (Replay& replay : replays_) {
      run_all(all.subspan(done, replay.first() - done), bindings_, done);
      replay.run(bindings_, done);
    }
    run_all(all.subspan(done), bindings_, done);
    return true;
  } catch (...) {
    if (done < std::ssize(graph_.instructions)) failed_step = graph_.instructions[done].step;
    for (int buffer = 0; buffer < std::ssize(trace.entries()); ++buffer) {
      if (graph_.buffers[buffer].role == Role::held && usage_[buffer].first_write >= done)
        trace.lasting(buffer)->buffer = Buffer();
    }
    throw;
  }
}

void Plan::bind(const Trace& trace, std::vector<Buffer>& arenas) {
  while (arenas.size() < memory_.arenas.size()) {
    const auto& [device, bytes] = memory_.arenas[arenas.size()];
    arenas.emplace_back(backend_of(device).allocator(), bytes);
  }
  for (int buffer = 0; const auto& [arena, offset] : memory_.places) {
    if (arena >= 0) bindings_.addresses[buffer] = arenas[arena].data() + offset;
    if (graph_.buffers[buffer].is_lasting()) bindings_.addresses[buffer] = trace.address(buffer);
    ++buffer;
  }
  bindings_.scalars.clear();
  for (const Number& number : trace.literals()) bindings_.scalars.push_back(View::of(number));
}

bool Plan::refresh_constants(const Trace& trace) {
  for (Source& source : sources_) {
    const Trace::Entry& entry = trace.entries()[source.buffer];
    if (source.storage.lock() == entry.outside && source.version == entry.outside->version &&
        source.origin == entry.origin)
      continue;
    source = {source.buffer, entry.outside, entry.outside->version, entry.origin};
    constants_are_current_ = false;
  }
  for (auto& [slot, number] : source_scalars_) {
    if (!std::exchange(number, trace.literals()[slot]).is_identical(trace.literals()[slot]))
      constants_are_current_ = false;
  }
  refreshes_in_a_row_ = constants_are_current_ || graph_.prologue.empty() ? 0 : refreshes_in_a_row_ + 1;
  if (constants_are_current_) return true;
  int done = 0;
  run_all(graph_.prologue, bindings_, done);
  constants_are_current_ = std::ranges::all_of(graph_.must_be_finite, [&](const View& view) {
    double value = 0;
    backend_of(graph_.info(view).device).download(bindings_.addresses[buffer_of(view)], &value, sizeof(value));
    return std::isfinite(value);
  });
  return constants_are_current_;
}

std::size_t Plan::kept_bytes() const {
  constexpr std::size_t kBytesPerInstruction = sizeof(Instruction) + 12 * sizeof(View);
  std::size_t bytes = (graph_.instructions.size() + graph_.prologue.size()) * kBytesPerInstruction + constant_bytes_ +
                      graph_.packed_bytes;
  if (replays_.empty()) return bytes;
  for (const MemoryPlan::Arena& arena : memory_.arenas) bytes += arena.bytes;
  for (const Replay& replay : replays_) bytes += replay.bytes();
  return bytes;
}

PlanReport Plan::report() const {
  PlanReport report = describe(graph_);
  report.ops = op_count_;
  for (const MemoryPlan::Arena& arena : memory_.arenas) report.arena_bytes += arena.bytes;
  report.is_one_launch = replays_.size() == 1 && replays_.front().is_captured();
  for (const Replay& replay : replays_) {
    if (!replay.problem().empty()) report.text += fmt::format("not launched as a graph: {}\n", replay.problem());
  }
  report.build_seconds = build_seconds_;
  return report;
}

}  // namespace spool::graph
