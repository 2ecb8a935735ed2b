#include "kernels/common/staged_convolution.h"
#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/kernels.h"

// Chooses who computes a convolution. The rules depend only on shapes, dtypes and the number of threads.

namespace spool::cpu {
namespace {

void convolve_floats(const ir::Convolution& problem, Runner& runner) {
  const Shape& weight = problem.weight.shape;
  if (const auto matmul = problem.as_matmul(); matmul && problem.weight.dtype == DType::f32)
    return problem.bounds == ir::Bounds() ? gemm(*matmul, runner) : packed_gemm(*matmul, problem.bounds, runner);
  if (weight[1] == 1 && weight[0] == problem.window.groups && weight[0] > 1) return convolve_depthwise(problem, runner);
  if (convolve_by_winograd(problem, runner) || convolve_lines_by_winograd(problem, runner)) return;
  problem.pass == ir::ConvolutionPass::weight ? direct_weight_gradient(problem, runner)
                                              : convolve_directly(problem, runner);
}

/// The images are dense and channels-last.
void convolve(const ir::Convolution& problem, onednn::Convolution& tuned, Runner& runner) {
  const DType dtype = problem.input.dtype;
  if (dtype == DType::f64) return blas::convolve(problem, runner);
  if constexpr (onednn::kIsBuilt) {
    if (dtype == DType::bf16) return tuned(problem, runner);
  }
  convolve_floats(problem, runner);
}

}  // namespace

Executable prepare(const ir::Convolution& /*like*/, Runs /*runs*/) {
  return executable<ir::Convolution>(
      [tuned = onednn::Convolution()](const ir::Convolution& convolution, Runner& runner) mutable {
        with_staged(runner, convolution, working_dtype(convolution.input.dtype), channels_last(), true,
                    [&](const ir::Convolution& staged) { convolve(staged, tuned, runner); });
      });
}

}  // namespace spool::cpu
