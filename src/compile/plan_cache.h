#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "src/compile/plan/plan.h"
#include "src/compile/trace/moving_offsets.h"

namespace spool {

/// The plans of one compiled function, by the keys of their traces. Threads hold its lock only to look a plan up,
/// so they build and run plans side by side.
class PlanCache {
 public:
  explicit PlanCache(CompileOptions options) : options_(std::move(options)) {}

  /// Runs a sealed trace: by its plan if it has been seen before, else op by op. If it throws, no step after
  /// `failed_step` has had a lasting effect.
  void run(graph::Trace& trace, bool has_placed_ops, int& failed_step);

  /// Whether the next call is worth tracing. While traces never repeat, fewer and fewer are.
  bool wants_trace();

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

  /// The plan for a trace, or null if it is to run op by op. `is_due` tells that one must be built first.
  SharedPlan look_up(graph::Trace& trace, bool has_placed_ops, bool& is_due);
  void run_plan(SharedPlan plan, const graph::Trace& trace, int& failed_step);
  SharedPlan build(const graph::Trace& trace, bool has_steady_weights);

  // These need the lock.
  bool move_to_front(const graph::Trace& trace);
  void count_and_evict();
  bool places_ops() const { return has_placed_ops_ || has_placement(); }

  CompileOptions options_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_set<std::size_t> seen_once_;  ///< Hashes of keys.
  graph::ConstantPool constants_;
  graph::MovingOffsets moving_offsets_;
  CompileStats stats_;
  bool has_placed_ops_ = false;
  int misses_in_a_row_ = 0;
  int calls_to_skip_ = 0;
};

}  // namespace spool
