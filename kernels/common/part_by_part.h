#pragma once

#include "src/runtime/runner.h"

// The kernels that stand for several, on a back end that gains nothing from joining those.

namespace spool {

inline void run(const ir::Chain& chain, Runner& runner) {
  for (const ir::Chain::Stage& stage : chain.stages)
    stage.reduces() ? runner.emit(ir::Reduction(stage)) : runner.emit(ir::Pointwise(stage));
}

inline void run(const ir::PooledProgram& both, Runner& runner) {
  runner.emit(both.program);
  runner.emit(both.pooling);
}

}  // namespace spool
