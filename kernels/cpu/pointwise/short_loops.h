#pragma once

#include "src/ir/loop_nest.h"
#include "src/runtime/runner.h"

// A group norm of channels-last images has an innermost loop over the few channels of a group, which fills no vector,
// only because its statistics stand still there. With a copy of those for each channel, the loop covers all channels.

namespace spool::cpu {

/// Whether copies of some small operands would join a short innermost loop with the next one.
bool can_lengthen(const ir::Pointwise& call, const LoopNest& loops);

void run_lengthened(ir::Pointwise call, const LoopNest& loops, Runner& runner);
void run_lengthened(ir::Reduction call, const LoopNest& loops, Runner& runner);

}  // namespace spool::cpu
