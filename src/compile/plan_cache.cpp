#include "src/compile/plan_cache.h"

#include <algorithm>

namespace spool {
namespace {

constexpr std::size_t kMostRemembered = 1 << 14;

/// After this many traces that were all new, calls start to run eagerly without one.
constexpr int kPatience = 32;
constexpr int kMostCallsSkipped = 30;

using graph::bytes_of;

}  // namespace

void PlanCache::run(graph::Trace& trace, bool has_placed_ops, int& failed_step) {
  std::unique_lock lock(mutex_);
  has_placed_ops_ |= has_placed_ops;
  try {
    run_locked(trace, lock, failed_step);
  } catch (const OutOfMemory&) {
    // The plans' arenas would stand in the way of a smaller batch.
    if (!lock) lock.lock();
    index_.clear();
    entries_.clear();
    stats_.cached_bytes = 0;
    throw;
  }
}

void PlanCache::run_locked(graph::Trace& trace, std::unique_lock<std::mutex>& lock, int& failed_step) {
  // Only a plan can place ops.
  if (!find_or_build(trace, places_ops() || options_.plan_at_once)) {
    ++stats_.unplanned_runs;
    if (++misses_in_a_row_ > kPatience) calls_to_skip_ = std::min(misses_in_a_row_ - kPatience, kMostCallsSkipped);
    lock.unlock();
    return graph::run_op_by_op(trace, failed_step);
  }
  misses_in_a_row_ = 0;
  ++stats_.planned_runs;
  std::unique_ptr<graph::Plan>& plan = entries_.front().plan;
  // Weights that are trained outside this function are better fused into it than folded.
  // That rounds differently, so it is not done where every call must round alike.
  if (!options_.plan_at_once && plan->folds_in_vain()) plan = build(trace, false);
  while (!plan->run(trace, failed_step)) plan = build(trace, false);
  evict();
}

bool PlanCache::wants_trace() {
  const std::scoped_lock lock(mutex_);
  if (calls_to_skip_ == 0 || places_ops()) return true;
  --calls_to_skip_;
  return false;
}

PlanReport PlanCache::last_plan() const {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty()) fail("plan", "there is none yet: a trace gets a plan when it is seen for the second time");
  return entries_.front().plan->report();
}

CompileStats PlanCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

bool PlanCache::find(const graph::Trace& trace) {
  if (!entries_.empty() && entries_.front().key == trace.key()) return true;
  const auto found = index_.find(bytes_of(trace.key()));
  if (found != index_.end()) entries_.splice(entries_.begin(), entries_, found->second);
  return found != index_.end();
}

bool PlanCache::find_or_build(graph::Trace& trace, bool must_plan) {
  if (find(trace)) return true;
  if (moving_offsets_.generalize(trace)) {
    if (find(trace)) return true;
    must_plan = true;  // One like it has been seen.
  }
  if (seen_once_.size() == kMostRemembered) seen_once_.clear();
  const std::size_t hash = std::hash<std::string_view>()(bytes_of(trace.key()));
  // A plan that is evicted has to earn its place again.
  if (seen_once_.erase(hash) == 0 && !must_plan) {
    seen_once_.insert(hash);
    return false;
  }
  entries_.push_front({trace.key(), build(trace, true)});
  index_.emplace(bytes_of(entries_.front().key), entries_.begin());

  return true;
}

std::unique_ptr<graph::Plan> PlanCache::build(const graph::Trace& trace, bool folds_constants) {
  ++stats_.plans_built;
  return std::make_unique<graph::Plan>(trace, options_.placement, folds_constants);
}

void PlanCache::evict() {
  Entry& latest = entries_.front();
  stats_.cached_bytes -= latest.counted_bytes;
  latest.counted_bytes = latest.plan->kept_bytes() + bytes_of(latest.key).size();
  stats_.cached_bytes += latest.counted_bytes;
  while (stats_.cached_bytes > options_.cache_bytes && entries_.size() > 1) {
    stats_.cached_bytes -= entries_.back().counted_bytes;
    index_.erase(bytes_of(entries_.back().key));
    entries_.pop_back();
  }
}

}  // namespace spool
