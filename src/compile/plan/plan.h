#pragma once

#include <memory>
#include <vector>

#include "spool/compile.h"
#include "src/compile/plan/memory_plan.h"
#include "src/compile/plan/replay.h"

namespace spool::graph {

/// A trace after the passes, ready to run for any trace with the same key.
class Plan {
 public:
  Plan(const Trace& trace, const Placement& placement, bool folds_constants);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Allocates its results and its arena before it writes to anything from outside. Returns false, having written
  /// nothing, if its constants have overflowed; a plan that folds none must then take its place.
  [[nodiscard]] bool run(const Trace& trace, int& failed_step);

  /// Whether its constants have had to be computed again at each of the last few runs.
  bool folds_in_vain() const { return refreshes_in_a_row_ >= 3; }

  /// The memory that it keeps between runs.
  std::size_t kept_bytes() const;
  PlanReport report() const;

 private:
  /// What the constants were computed from.
  struct Source {
    int buffer;
    std::weak_ptr<Storage> storage = {};
    std::uint64_t version = 0;
    int64_t origin = 0;
  };

  void bind(const Trace& trace, std::vector<Buffer>& arenas);
  bool refresh_constants(const Trace& trace);

  Graph graph_;
  std::vector<Usage> usage_;
  MemoryPlan memory_;
  Bindings bindings_;
  std::vector<Buffer> constants_;
  std::size_t constant_bytes_ = 0;
  std::vector<Source> sources_;
  std::vector<std::pair<int, Number>> source_scalars_;
  bool constants_are_current_ = false;
  int refreshes_in_a_row_ = 0;
  std::vector<Buffer> kept_arenas_;
  std::vector<Replay> replays_;  ///< In order. The instructions between them run one by one.
  int op_count_;
  double build_seconds_ = 0;
};

/// Fills in the text, the drawing and the counts.
PlanReport describe(const Graph& graph);

}  // namespace spool::graph
