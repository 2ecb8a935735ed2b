#pragma once

#include "spool/io.h"
#include "src/state/state_match.h"

namespace spool::detail {

/// Tensors are written once every part is known to fit, so that the old weights need no copy. All other parts change at
/// once, and say how to take that back.
struct Loading {
  Undo& undo;
  PendingWrites writes{"load"};
  std::vector<std::function<void()>> after_writes = {};
};

}  // namespace spool::detail
