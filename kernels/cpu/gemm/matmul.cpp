#include "kernels/common/matrix.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/gemm/packed_matmul.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/threads.h"

namespace spool::cpu {
namespace {

/// Below this many multiply-adds, a call into a library costs more than the arithmetic.
constexpr int64_t kTinyMatmul = 1024;
constexpr int64_t kMostRowsOnOwnKernel = 64;

void multiply_tiny(const ir::Matmul& matmul, Runner& /*runner*/) {
  const auto& [a, b, bias, out] = matmul;
  const FlushSubnormals flush;
  float* result = out.as<float>();
  for (int64_t row = 0; row < out.shape[0]; ++row) {
    for (int64_t column = 0; column < out.shape[1]; ++column) {
      float total = bias.present() ? bias.as<float>()[column * bias.strides[0]] : 0;
      const float* left = a.as<float>() + row * a.strides[0];
      const float* right = b.as<float>() + column * b.strides[1];
      for (int64_t inner = 0; inner < a.shape[1]; ++inner)
        total += left[inner * a.strides[1]] * right[inner * b.strides[0]];
      *result++ = total;
    }
  }
}

void multiply_on_blas(const View& a, const View& b, const View& bias, const View& out, Runner& runner) {
  if (bias.present()) runner.copy(bias, out);
  if (out.shape.size() == 2) return blas::multiply(a, b, out, bias.present());
  // With fewer matrices than threads, the threads serve better within each matmul.
  const int64_t cost = out.shape[0] < available_threads() ? 0 : out.shape[1] * out.shape[2] * a.shape[2] / 8;
  parallel_for(out.shape[0], cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      blas::multiply(a.select(0, index), b.select(0, index), out.select(0, index), bias.present());
    }
  });
}

void multiply_on_library(const ir::Matmul& matmul, onednn::Matmul& tuned, Runner& runner) {
  const auto& [a, b, bias, out] = matmul;
  const DType dtype = working_dtype(out.dtype);
  // A weight that has to be converted is converted once, if it has a cache.
  View right = b;
  if (b.packs != nullptr && b.dtype != dtype) {
    const auto convert = [&](Runner& packer, std::byte* memory) {
      packer.copy(matmul.b, View::dense(memory, dtype, matmul.b.shape));
    };
    right =
        View::dense(runner.packed(b, kConverted, b.shape.numel() * size_of(dtype), std::ref(convert)), dtype, b.shape);
  }
  const ir::Matmul staged{Matrix(runner, a, dtype).view(), Matrix(runner, right, dtype).view(),
                          staged_input(runner, bias, dtype, {0}),
                          staged_output(runner, out, dtype, all_axes(out.shape.size()))};
  const bool suits_onednn =
      on_onednn(dtype) && (staged.b.packs != nullptr ||
                           !is_faster_on_blas(out.shape[out.shape.size() - 2], a.shape.back(), out.shape.back()));
  if (!suits_onednn) multiply_on_blas(staged.a, staged.b, staged.bias, staged.out, runner);
  if constexpr (onednn::kIsBuilt) {
    if (suits_onednn) tuned(staged, runner);
  }
  write_back(runner, staged.out, out);
}

}  // namespace

Executable prepare(const ir::Matmul& like, Runs /*runs*/) {
  if (like.out.shape.size() == 2 && like.out.dtype == DType::f32) {
    if (like.b.packs != nullptr && like.out.shape[0] <= kMostRowsOnOwnKernel)
      return executable<ir::Matmul>(multiply_packed);
    if (like.out.shape.numel() * like.a.shape[1] <= kTinyMatmul) return executable<ir::Matmul>(multiply_tiny);
  }
  return executable<ir::Matmul>([tuned = onednn::Matmul()](const ir::Matmul& matmul, Runner& runner) mutable {
    multiply_on_library(matmul, tuned, runner);
  });
}

}  // namespace spool::cpu
