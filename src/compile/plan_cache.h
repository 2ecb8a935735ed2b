#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "src/compile/plan/plan.h"
#include "src/compile/trace/moving_offsets.h"

namespace spool {

/// The plans of one compiled function, by the keys of their traces. Threads take turns.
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
  struct Entry {
    std::vector<std::int64_t> key;
    std::unique_ptr<graph::Plan> plan;
    std::size_t counted_bytes = 0;
  };

  void run_locked(graph::Trace& trace, std::unique_lock<std::mutex>& lock, int& failed_step);
  // These two leave the plan, if there is one, at the front.
  bool find(const graph::Trace& trace);
  bool find_or_build(graph::Trace& trace, bool must_plan);
  std::unique_ptr<graph::Plan> build(const graph::Trace& trace, bool folds_constants);
  void evict();
  bool places_ops() const { return has_placed_ops_ || has_placement(); }

  CompileOptions options_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_set<std::size_t> seen_once_;  ///< Hashes of keys.
  graph::MovingOffsets moving_offsets_;
  CompileStats stats_;
  bool has_placed_ops_ = false;
  int misses_in_a_row_ = 0;
  int calls_to_skip_ = 0;
};

}  // namespace spool
