#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "src/compile/plan/memory_plan.h"
#include "src/compile/plan/replay.h"

namespace spool::graph {

/// What one thread needs in order to run a plan. A plan keeps as many of these as there have been callers at once.
class Frame {
 public:
  Frame(const Graph& graph, const Schedule& schedule);

  /// Enters the arenas, the trace's tensors and its scalars in the bindings. This allocates all that the run needs.
  Bindings& bind(const Trace& trace, const std::shared_ptr<const MemoryPlan>& memory);

  /// Each instruction adds one to `done`, for a caller that catches an error.
  void run(int& done);

  /// Unless addresses must stay fixed, the arenas go back to the allocator between runs, for other plans to use.
  void rest();

  /// What each kernel asked for in the last run.
  std::vector<std::size_t> workspace_bytes() const;

  /// The memory that it keeps between runs, apart from its kernels.
  std::size_t kept_bytes() const;

  bool is_one_launch() const;
  std::string capture_problems() const;

 private:
  struct Part {
    Part(std::span<const Instruction> instructions, int first) : sequence(instructions, first) {}

    Sequence sequence;
    std::optional<Replay> replay;
  };

  void adopt(const std::shared_ptr<const MemoryPlan>& memory);
  void place_temporaries();

  const Graph& graph_;
  const Schedule& schedule_;
  std::deque<Part> parts_;
  std::vector<int> lasting_;  ///< The buffers that the trace gives.
  std::vector<int> packed_;   ///< Those of them that own the packed copies of their weights.
  std::shared_ptr<const MemoryPlan> memory_;
  bool replays_ = false;
  std::vector<Buffer> arenas_;
  std::vector<std::byte*> arena_addresses_;  ///< For which the bindings hold.
  Bindings bindings_;
};

}  // namespace spool::graph
