#pragma once

#include "src/runtime/runner.h"

// Attention of any dtype, layout, bias and dropout, in f32 matmuls and programs. It takes a block of queries at a time,
// so its memory is linear in the lengths.

namespace spool::cuda {

void attend_in_blocks(const ir::Attention& attention, Runner& runner);
void attend_in_blocks(const ir::AttentionGrad& gradients, Runner& runner);

}  // namespace spool::cuda
