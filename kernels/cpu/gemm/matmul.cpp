#include "kernels/common/matrix.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

// Chooses who computes a matmul: Spool's own kernels in f32, oneDNN in bf16 where the processor has that, and OpenBLAS
// in f64. The rules depend only on shapes, dtypes and the processor, so results repeat from run to run.

namespace spool::cpu {
namespace {

void multiply_on_blas(const ir::Matmul& matmul, Runner& runner) {
  const View& out = matmul.out;
  const bool has_bias = matmul.bias.present();
  if (has_bias) runner.copy(matmul.bias, out);
  if (out.shape.size() == 2) return blas::multiply(matmul.a, matmul.b, out, has_bias);
  // With fewer matrices than threads, the threads serve better within each matmul.
  const int64_t cost = out.shape[0] < available_threads() ? 0 : out.shape[1] * out.shape[2] * matmul.a.shape[2] / 8;
  parallel_for(out.shape[0], cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      blas::multiply(matmul.a.select(0, index), matmul.b.select(0, index), out.select(0, index), has_bias);
  });
}

/// For 16-bit floats that the processor lacks.
void multiply_widened(const ir::Matmul& matmul, Runner& runner) {
  const auto widened = [&](const View& view) {
    return staged_input(runner, view, DType::f32, memory_order(view.shape, view.strides));
  };
  const View out = runner.scratch(DType::f32, matmul.out.shape);
  gemm({widened(matmul.a), reads_packed_weight(matmul) ? matmul.b : widened(matmul.b), matmul.bias, out}, runner);
  runner.copy(out, matmul.out);
}

void multiply_on_onednn(const ir::Matmul& matmul, onednn::Matmul& tuned, Runner& runner) {
  const auto& [a, b, bias, out] = matmul;
  if (!on_onednn(out.dtype)) return multiply_widened(matmul, runner);
  if constexpr (onednn::kIsBuilt) {
    tuned({Matrix(runner, a, out.dtype).view(), Matrix(runner, b, out.dtype).view(),
           staged_input(runner, bias, out.dtype, {0}), out},
          runner);
  }
}

}  // namespace

Executable prepare(const ir::Matmul& like, Runs /*runs*/) {
  if (like.out.dtype == DType::f32) return executable<ir::Matmul>(gemm);
  if (like.out.dtype == DType::f64) return executable<ir::Matmul>(multiply_on_blas);
  return executable<ir::Matmul>([tuned = onednn::Matmul()](const ir::Matmul& matmul, Runner& runner) mutable {
    multiply_on_onednn(matmul, tuned, runner);
  });
}

}  // namespace spool::cpu
