#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "src/compile/plan/plan.h"
#include "src/compile/trace/moving_offsets.h"

namespace spool {

/// The plans of one compiled function, by the keys of their traces. Threads hold its lock only to look a plan up,
/// so they build and run plans side by side.
class PlanCache {
 public:
  explicit PlanCache(CompileOptions options) : options_(std::move(options)) {}

  /// Runs a sealed trace: by a plan if it has been seen before or is large, else op by op. If it throws, no step after
  /// `failed_step` has had a lasting effect.
  void run(graph::Trace& trace, bool has_placed_ops, int& failed_step);

  /// Returns whether the call is worth tracing. While traces never repeat, fewer and fewer are.
  bool start_call();

  bool has_placement() const { return !options_.placement.ops.empty() || options_.placement.fallback; }
  PlanReport last_plan() const;
  CompileStats stats() const;

 private:
  using SharedPlan = std::shared_ptr<graph::Plan>;

  struct Entry {
    std::vector<std::int64_t> key;
    SharedPlan plan;
    std::size_t counted_bytes = 0;
  };

  struct Sightings {
    std::uint64_t call;  ///< In which the trace was first seen.
    int runs = 0;
  };

  /// Whether a plan is to be built.
  enum class Due : std::uint8_t { never, for_one_run, for_good };

  /// The plan is null unless one is at hand.
  std::pair<SharedPlan, Due> look_up(graph::Trace& trace, bool has_placed_ops);
  void run_plan(SharedPlan plan, const graph::Trace& trace, int& failed_step);
  /// Returns false, having done nothing, if the plan's constants overflow.
  bool run_single_plan(const graph::Trace& trace, int& failed_step);
  SharedPlan build(const graph::Trace& trace, graph::Purpose purpose);

  // These need the lock.
  bool earns_plan(const graph::Trace& trace);
  bool move_to_front(const graph::Trace& trace);
  void count_and_evict();
  bool places_ops() const { return has_placed_ops_ || has_placement(); }

  CompileOptions options_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_map<std::size_t, Sightings> unplanned_;  ///< By the hashes of their keys.
  SharedPlan single_;                                     ///< The plan that ran last, if that was for one run.
  graph::ConstantPool constants_;
  graph::MovingOffsets moving_offsets_;
  CompileStats stats_;
  bool has_placed_ops_ = false;
  std::uint64_t calls_ = 0;
  int misses_in_a_row_ = 0;
  int calls_to_skip_ = 0;
};

}  // namespace spool
