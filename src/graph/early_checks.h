#pragma once

#include "src/graph/record.h"

// On the CPU, eager code throws for bad data at the op, so that the rest of the body does not happen. A recorded op
// does the same if that data already exists.

namespace spool::graph {

enum class Readiness : std::uint8_t {
  unknown,      ///< If its kernel checks anything, it is still to do so.
  checked,      ///< Its indices are in range.
  bad,          ///< They are not, so its kernel will throw.
  run_at_once,  ///< Its inputs exist, and it may throw, or gives indices that a later op can then check.
};

Readiness examine(const Record& record, const Call& call, std::span<const Tensor> outputs);

}  // namespace spool::graph
