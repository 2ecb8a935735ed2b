#pragma once

#include "src/runtime/runner.h"

namespace spool::cpu {

/// A matmul of f32 matrices on Spool's own kernel, which packs the right-hand one. Once that is cached, a call costs
/// nothing beyond its arithmetic, which counts in a loop over time, where a library would spend microseconds on each.
void multiply_packed(const ir::Matmul& matmul, Runner& runner);

}  // namespace spool::cpu
