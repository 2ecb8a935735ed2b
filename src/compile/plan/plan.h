#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "spool/compile.h"
#include "src/compile/passes/passes.h"
#include "src/compile/plan/constants.h"
#include "src/compile/plan/frame.h"

namespace spool::graph {

/// A trace after the passes, ready to run for any trace with the same key, on any number of threads at once.
class Plan {
 public:
  Plan(const Trace& trace, const Placement& placement, Purpose purpose, ConstantPool& pool);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Allocates its results and its arena before it writes to anything from outside. Returns false, having written
  /// nothing, if its constants have overflowed; a plan that keeps none must then take its place.
  [[nodiscard]] bool run(const Trace& trace, int& failed_step);

  /// Whether what it keeps from the weights has had to be made again at each of the last few runs.
  bool keeps_in_vain() const { return changes_in_a_row_.load(std::memory_order_relaxed) >= 3; }

  /// The memory that it keeps between runs.
  std::size_t kept_bytes() const;

  PlanReport report() const;

 private:
  void note_weights(const Trace& trace);
  bool run_in(Frame& frame, const std::shared_ptr<const MemoryPlan>& memory, const Trace& trace, int& failed_step);

  double build_seconds_;
  int op_count_;
  Purpose purpose_;
  const Graph graph_;
  const Schedule schedule_;
  const std::vector<Prologue> prologues_;
  std::vector<int> kept_weights_;  ///< The buffers from outside of which it keeps constants or packed copies.
  std::atomic<std::uint64_t> weights_digest_ = 0;
  std::atomic<int> changes_in_a_row_ = 0;
  std::size_t temporary_bytes_ = 0;

  mutable std::mutex mutex_;  ///< For the next two.
  std::shared_ptr<const MemoryPlan> memory_;
  std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace spool::graph
