#include "kernels/common/staged_convolution.h"
#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/kernels.h"

// Chooses who computes a convolution. The rules depend only on shapes, dtypes and the number of threads.

namespace spool::cpu {
namespace {

/// Whether each pixel is multiplied by the weight on its own.
bool is_pointwise(const Window& window) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  return window.groups == 1 && is_plain(window.height) && is_plain(window.width);
}

ir::Matmul as_matmul(const ir::Convolution& problem) {
  const View input = blas::by_pixel(problem.input);
  const View output = blas::by_pixel(problem.output);
  const View weight = problem.weight.select(3, 0).select(2, 0);
  if (problem.pass == ir::ConvolutionPass::output) return {input, weight.transposed(), problem.bias, output};
  if (problem.pass == ir::ConvolutionPass::input) return {output, weight, {}, input};
  return {output.transposed(), input, {}, blas::by_pixel(problem.weight)};
}

void convolve_floats(const ir::Convolution& problem, Runner& runner) {
  const Shape& weight = problem.weight.shape;
  if (is_pointwise(problem.window) && problem.weight.dtype == DType::f32) return gemm(as_matmul(problem), runner);
  if (weight[1] == 1 && weight[0] == problem.window.groups && weight[0] > 1) return convolve_depthwise(problem, runner);
  if (convolve_by_winograd(problem, runner)) return;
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
