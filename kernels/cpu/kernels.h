#pragma once

#include "src/runtime/runner.h"

// What the CPU does with each kind of kernel: it is either prepared, where that saves work at each run, or simply run.
// Each family is defined in a file of its own.

namespace spool::cpu {

Executable prepare(const ir::Pointwise& like, Runs runs);
Executable prepare(const ir::Reduction& like, Runs runs);
Executable prepare(const ir::Rows& like, Runs runs);
Executable prepare(const ir::Matmul& like, Runs runs);
Executable prepare(const ir::Convolution& like, Runs runs);

void run(const ir::PointwiseBatch& batch, Runner& runner);
void run(const ir::Iota& iota, Runner& runner);
void run(const ir::Random& random, Runner& runner);
void run(const ir::Gather& gather, Runner& runner);
void run(const ir::Scatter& scatter, Runner& runner);
void run(const ir::Scan& scan, Runner& runner);
void run(const ir::Sort& sort, Runner& runner);
void run(const ir::IntegerMatmul& matmul, Runner& runner);
void run(const ir::Attention& attention, Runner& runner);
void run(const ir::AttentionGrad& gradients, Runner& runner);
void run(const ir::Pooling& pooling, Runner& runner);
void run(const ir::CrossEntropy& problem, Runner& runner);
void run(const ir::CrossEntropyGrad& problem, Runner& runner);
void run(const ir::RnnSteps& steps, Runner& runner);
void run(const ir::RnnStepsGrad& gradients, Runner& runner);
void run(const ir::RnnLayer& layer, Runner& runner);

}  // namespace spool::cpu
