#include "src/compile/plan_cache.h"

#include <algorithm>

namespace spool {
namespace {

constexpr std::size_t kMostRemembered = 1 << 14;

/// After this many traces that were all new, calls start to run eagerly without one.
constexpr int kPatience = 32;
constexpr int kMostCallsSkipped = 30;

using graph::bytes_of, graph::Purpose;

/// Whether a plan would save more time in its first run than it takes to build. The rule goes by sizes, so that results
/// repeat from run to run. A GPU would have to compile the fused kernels first.
bool repays_at_once(const graph::Trace& trace) {
  constexpr std::size_t kBytesWorthAStep = 192 << 10;
  const auto is_on_host = [](const graph::Trace::Entry& entry) { return backend_of(entry.device).traits.runs_rows; };
  return trace.is_inference() && trace.avoidable_bytes() >= kBytesWorthAStep * trace.step_count() &&
         std::ranges::all_of(trace.entries(), is_on_host);
}

}  // namespace

void PlanCache::run(graph::Trace& trace, bool has_placed_ops, int& failed_step) {
  try {
    auto [plan, due] = look_up(trace, has_placed_ops);
    if (due == Due::for_good) plan = build(trace, Purpose::steady_weights);
    if (plan) return run_plan(std::move(plan), trace, failed_step);
    if (due == Due::never || !run_single_plan(trace, failed_step)) graph::run_op_by_op(trace, failed_step);
  } catch (const OutOfMemory&) {
    // The plans' arenas would stand in the way of a smaller batch.
    const std::scoped_lock lock(mutex_);
    index_.clear();
    entries_.clear();
    single_ = nullptr;
    constants_.clear();
    stats_.cached_bytes = 0;
    throw;
  }
}

auto PlanCache::look_up(graph::Trace& trace, bool has_placed_ops) -> std::pair<SharedPlan, Due> {
  const std::scoped_lock lock(mutex_);
  has_placed_ops_ |= has_placed_ops;
  bool is_found = move_to_front(trace);
  bool is_due = false;
  if (!is_found) {
    const bool is_like_another = moving_offsets_.generalize(trace);
    is_found = is_like_another && move_to_front(trace);
    // Only a plan can place ops.
    is_due = !is_found && (is_like_another || places_ops() || options_.plan_at_once);
  }
  if (!is_found) is_due = earns_plan(trace) || is_due;

  Due due = is_due ? Due::for_good : Due::never;
  if (!is_found && !is_due && repays_at_once(trace)) due = Due::for_one_run;
  const bool is_planned = is_found || due != Due::never;
  ++(is_planned ? stats_.planned_runs : stats_.unplanned_runs);
  misses_in_a_row_ = is_planned ? 0 : misses_in_a_row_ + 1;
  if (misses_in_a_row_ > kPatience) calls_to_skip_ = std::min(misses_in_a_row_ - kPatience, kMostCallsSkipped);
  return {is_found ? entries_.front().plan : nullptr, due};
}

// A model's equal layers repeat a trace a few times within each call, even if no other call has their sizes.
bool PlanCache::earns_plan(const graph::Trace& trace) {
  constexpr int kRunsWithinACall = 4;
  if (unplanned_.size() == kMostRemembered) unplanned_.clear();
  const std::size_t hash = std::hash<std::string_view>()(bytes_of(trace.key()));
  auto& [call, runs] = unplanned_.try_emplace(hash, Sightings{calls_}).first->second;
  if (call == calls_ && ++runs < kRunsWithinACall) return false;
  unplanned_.erase(hash);  // A plan that is evicted has to earn its place again.
  return true;
}

void PlanCache::run_plan(SharedPlan plan, const graph::Trace& trace, int& failed_step) {
  // Weights that are trained outside this function are better fused into it than folded.
  // That rounds differently, so it is not done where every call must round alike.
  if (!options_.plan_at_once && plan->keeps_in_vain()) plan = build(trace, Purpose::changing_weights);
  while (!plan->run(trace, failed_step)) plan = build(trace, Purpose::changing_weights);

  const std::scoped_lock lock(mutex_);
  single_ = nullptr;
  if ((!entries_.empty() && entries_.front().plan == plan) || move_to_front(trace)) count_and_evict();
}

bool PlanCache::run_single_plan(const graph::Trace& trace, int& failed_step) {
  auto plan = std::make_shared<graph::Plan>(trace, options_.placement, Purpose::single_inference, constants_);
  const bool has_run = plan->run(trace, failed_step);
  const std::scoped_lock lock(mutex_);
  ++stats_.plans_built;
  single_.swap(plan);
  return has_run;
}

auto PlanCache::build(const graph::Trace& trace, Purpose purpose) -> SharedPlan {
  auto plan = std::make_shared<graph::Plan>(trace, options_.placement, purpose, constants_);
  const std::scoped_lock lock(mutex_);
  ++stats_.plans_built;
  if (!move_to_front(trace)) {
    entries_.push_front({trace.key(), nullptr});
    index_.emplace(bytes_of(entries_.front().key), entries_.begin());
  }
  return entries_.front().plan = plan;
}

bool PlanCache::start_call() {
  constants_.start_call();
  const std::scoped_lock lock(mutex_);
  ++calls_;
  if (calls_to_skip_ == 0 || places_ops()) return true;
  --calls_to_skip_;
  return false;
}

PlanReport PlanCache::last_plan() const {
  const std::scoped_lock lock(mutex_);
  if (single_) return single_->report();
  if (entries_.empty()) fail("plan", "there is none yet: a trace gets a plan when a second call has it");
  return entries_.front().plan->report();
}

CompileStats PlanCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

bool PlanCache::move_to_front(const graph::Trace& trace) {
  if (!entries_.empty() && entries_.front().key == trace.key()) return true;
  const auto found = index_.find(bytes_of(trace.key()));
  if (found != index_.end()) entries_.splice(entries_.begin(), entries_, found->second);
  return found != index_.end();
}

void PlanCache::count_and_evict() {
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
