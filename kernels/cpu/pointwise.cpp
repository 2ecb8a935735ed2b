#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/evaluator.h"
#include "kernels/cpu/threads.h"

namespace spool::cpu {

void CpuBackend::pointwise(const ProgramCall& call) {
  if (call.shape.numel() == 0) return;
  const Loops loops = plan_loops(call.shape, call.operands, static_cast<int>(call.operands.size()) - 1);
  const Tiling tiling(loops, call.arithmetic);
  parallel_for(tiling.count(), tiling.elements_per_tile() * call.program.cost(), [&](int64_t begin, int64_t end) {
    Evaluator evaluator(call, loops);
    for (int64_t tile = begin; tile < end; ++tile) evaluator.compute_and_store(tiling[tile]);
  });
}

}  // namespace spool::cpu
