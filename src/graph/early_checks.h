#pragma once

#include <unordered_map>

#include "src/graph/record.h"

namespace spool::graph {

enum class Readiness : std::uint8_t {
  unknown,      ///< If its kernel checks anything, it is still to do so.
  checked,      ///< Its indices are in range.
  independent,  ///< It checks values, and all its inputs exist, so it can run now, ahead of the record.
  urgent,       ///< It must run now, after what has been recorded. An op with bad indices then throws.
};

/// On the CPU, eager code throws for bad data at the op, so that the rest of the body does not happen. This lets a
/// recorded op do the same if its data exists, or if its indices follow by integer arithmetic from data that does.
class EarlyChecks {
 public:
  explicit EarlyChecks(const Record& record) : record_(record) {}

  Readiness examine(const Call& call);

  /// For when the record is cleared.
  void clear() { computed_.clear(); }

 private:
  /// Where a buffer's offsets count from, in memory that holds its values now. Null if they cannot be had.
  std::byte* values_of(int buffer, int depth);

  const Record& record_;
  std::unordered_map<int, Buffer> computed_;  ///< Copies of results, ahead of the record's own run.
};

}  // namespace spool::graph
