#pragma once

#include <functional>
#include <string>
#include <vector>

#include "src/compile/graph/def_use.h"
#include "src/compile/plan/schedule.h"
#include "src/compile/plan/sequence.h"

namespace spool::graph {

/// Runs instructions as one captured launch. A capture fixes addresses and scalars, so whatever is seen to change is
/// given a fixed place of its own: a buffer is copied in and out, and a scalar is written to the device before each
/// launch.
class Replay {
 public:
  /// `sequence` holds the part's instructions, and `uses` are the whole graph's. The temporaries must stay where they
  /// are.
  Replay(const Graph& graph, const DefUse& uses, const Schedule& schedule, const Schedule::Part& part,
         Sequence& sequence);

  void run(const Bindings& given, int& done);

  bool is_captured() const { return launch_ != nullptr; }
  /// Why it has given up capturing, if it has.
  const std::string& problem() const { return problem_; }
  std::size_t bytes() const { return staged_bytes_; }

 private:
  struct Slot {
    int buffer;
    int64_t begin;  ///< The offsets that are touched.
    int64_t end;
    bool is_written;
    bool is_constant;  ///< It seldom moves, and is too large to copy.
    bool is_held;      ///< It is new at every call.
    bool is_filled;    ///< It has values before these instructions run.
    std::byte* seen_at = nullptr;
    int moves = -1;
    Buffer staging = {};
  };

  void adapt(const Bindings& given);
  void stage(Slot& slot);
  void copy_staged(const Bindings& given, bool inward) const;
  void write_scalars(const Bindings& given) const;
  std::vector<CapturedTask> tasks() const;
  void capture();

  Sequence& sequence_;
  std::span<const int> streams_;
  Backend& backend_;
  std::vector<Slot> slots_;
  std::size_t staged_bytes_ = 0;
  Buffer scalar_memory_;
  Bindings fixed_;
  std::function<void()> launch_;
  int failures_ = 0;
  std::string problem_;
};

}  // namespace spool::graph
