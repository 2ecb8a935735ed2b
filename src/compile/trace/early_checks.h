#pragma once

#include <optional>
#include <unordered_map>

#include "src/compile/trace/trace.h"

namespace spool::graph {

enum class Readiness : std::uint8_t {
  unknown,  ///< If its kernel checks anything, it is still to do so.
  checked,  ///< Its kernel will find no error.
  urgent,   ///< It must run now, after what has been traced. An op with bad data then throws.
};

/// On the CPU, eager code throws for bad data at the op, so that the rest of the body does not happen. This lets a
/// traced op do the same if its data exists, or follows from data that does by a few small ops without weights.
class EarlyChecks {
 public:
  explicit EarlyChecks(const Trace& trace) : trace_(trace) {}

  Readiness examine(const Call& call);

  /// For when the trace is cleared.
  void clear() { computed_.clear(); }

 private:
  Readiness examine_indices(const Call& call);
  Readiness examine_values(const Call& call);

  /// A view of the tensor's values as they will be at this point of the trace, if they can be had now.
  std::optional<View> view_now(const Tensor& tensor);

  /// Where a buffer's offsets count from, in memory that holds its values now. Null if they cannot be had.
  std::byte* values_of(int buffer, int64_t most_elements, int depth);

  const Trace& trace_;
  std::unordered_map<int, Buffer> computed_;  ///< Copies of results, ahead of the trace's own run.
};

}  // namespace spool::graph
