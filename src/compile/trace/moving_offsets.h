#pragma once

#include <unordered_map>
#include <vector>

#include "src/compile/trace/trace.h"

namespace spool::graph {

/// Finds traces that differ only in where some views start, as those of a step that fills a cache do, and makes those
/// offsets scalars, so that one plan serves them all.
///
/// This is not needed where all views of a buffer move together, since a key counts their offsets from the first.
class MovingOffsets {
 public:
  /// For a sealed trace that has no plan. Returns whether it has changed the trace.
  bool generalize(Trace& trace);

 private:
  /// One operand, in the first trace that was seen with the others' offsets left out.
  struct Operand {
    int64_t offset;  ///< As in the key.
    int64_t start;   ///< Within the storage.
    bool moves = false;
  };

  std::unordered_map<std::size_t, std::vector<Operand>> seen_;
};

}  // namespace spool::graph
