#include "kernels/common/staged_convolution.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/kernels.h"

// Chooses who computes a convolution. The rules depend only on shapes, dtypes and the number of threads.

namespace spool::cpu {
namespace {

/// Whether this is the weight's gradient of a 1x1 convolution, and so just a matmul, which OpenBLAS should take.
bool is_weight_matmul(const ir::Convolution& like) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  return like.pass == ir::ConvolutionPass::weight && like.window.groups == 1 && is_plain(like.window.height) &&
         is_plain(like.window.width) &&
         is_faster_on_blas(like.weight.shape[0], blas::by_pixel(like.input).shape[0], like.weight.shape[1]);
}

/// The images are dense and channels-last.
void convolve(const ir::Convolution& problem, onednn::Convolution& tuned, Runner& runner) {
  if (convolve_by_winograd(problem, runner)) return;
  if (is_weight_matmul(problem)) {
    return blas::multiply(blas::by_pixel(problem.output).transposed(), blas::by_pixel(problem.input),
                          blas::by_pixel(problem.weight), false);
  }
  if constexpr (onednn::kIsBuilt) {
    if (on_onednn(problem.input.dtype)) return tuned(problem, runner);
  }
  blas::convolve(problem, runner);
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
