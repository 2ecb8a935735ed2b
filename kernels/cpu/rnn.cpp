#include "kernels/common/stepwise.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

namespace spool::cpu {
namespace {

/// Sequences are independent, so if each thread can take enough of them and keep the weights in its cache, it runs all
/// their steps without ever waiting for another. Otherwise the threads share each step.
template <class Kernel>
void run_steps(const Kernel& kernel, const ir::RnnSteps& steps, Runner& runner) {
  constexpr std::size_t kMostWeightBytes = std::size_t{2} << 20;
  // A step on weights this small is over before threads could meet.
  constexpr std::size_t kSmallWeightBytes = std::size_t{256} << 10;
  const int64_t fewest_rows = steps.weight.dense_bytes() <= kSmallWeightBytes ? 1 : 4;
  const int64_t batch = steps.hidden.shape[1];
  if (batch < fewest_rows * available_threads() || steps.weight.dense_bytes() > kMostWeightBytes) {
    const FlushSubnormals flush;
    return run_stepwise(kernel, runner);
  }
  parallel_for(batch, steps.hidden.shape[0] * steps.weight.shape.numel() / 8, [&](int64_t begin, int64_t end) {
    Runner own(runner.backend());
    run_stepwise(narrow_batch(kernel, begin, end - begin), own);
  });
}

}  // namespace

void run(const ir::RnnSteps& steps, Runner& runner) { run_steps(steps, steps, runner); }
void run(const ir::RnnStepsGrad& gradients, Runner& runner) { run_steps(gradients, gradients.steps, runner); }

void run(const ir::RnnLayer& /*layer*/, Runner& /*runner*/) {
  fail("recurrent layer", "its gradient must be computed on the device on which it ran");
}

}  // namespace spool::cpu
