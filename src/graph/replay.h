#pragma once

#include <functional>
#include <vector>

#include "src/graph/bindings.h"

namespace spool::graph {

/// Runs a graph as one captured launch. A capture fixes addresses and scalars, so whatever is seen to change is given a
/// fixed place of its own: a buffer is copied in and out, and a scalar is written to the device before each launch.
class Replay {
 public:
  /// All of the graph is on `device`. Its temporaries and constants must stay where they are.
  Replay(const Graph& graph, const std::vector<Usage>& usage, Device device);

  void run(const Bindings& given, int& done);
  bool is_captured() const { return launch_ != nullptr; }
  std::size_t bytes() const { return staged_bytes_; }

 private:
  struct Slot {
    int buffer;
    std::byte* seen_at = nullptr;
    int moves = -1;
    Buffer staging = {};
  };

  void adapt(const Bindings& given);
  void stage(Slot& slot);
  void copy_staged(const Bindings& given, bool inward) const;
  void write_scalars(const Bindings& given) const;
  void capture();

  const Graph& graph_;
  const std::vector<Usage>& usage_;
  Backend& backend_;
  std::vector<Slot> slots_;
  std::size_t staged_bytes_ = 0;
  Buffer scalar_memory_;
  Bindings fixed_;
  std::function<void()> launch_;
  bool capture_failed_ = false;
};

}  // namespace spool::graph
