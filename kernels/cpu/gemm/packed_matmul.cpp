#include "kernels/cpu/gemm/packed_matmul.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/packed_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/panel_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

/// A matrix as panels of columns, each of them contiguous. The last is filled up with zeros.
class Panels {
 public:
  Panels(const View& right, Runner& runner) : inner_(right.shape[0]), columns_(right.shape[1]) {
    const Shape shape{ceil_div(columns_, kWidth), inner_, kWidth};
    const auto pack = [&](Runner& packer, std::byte* memory) {
      copy(right, View::dense(memory, DType::f32, shape), packer);
    };
    packed_ = reinterpret_cast<float*>(runner.packed(right, kPanels, shape.numel() * sizeof(float), std::ref(pack)));
  }

  void multiply(const View& left, const View& bias, const View& out) const {
    // With few rows, reading the panel costs more than the arithmetic.
    const int64_t cost = std::max<int64_t>(left.shape[0], 4) * inner_ * kWidth / 16;
    parallel_for(ceil_div(columns_, kWidth), cost, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t panel = begin; panel < end; ++panel) {
        for (int64_t row = 0; row < left.shape[0]; row += kRows) multiply_block(left, bias, out, row, panel * kWidth);
      }
    });
  }

 private:
  static constexpr int64_t kWidth = int64_t{PanelMatmul::kMostVectors} * Simd<float>::kLanes;
  static constexpr int64_t kRows = 48;

  static void copy(const View& right, const View& packed, Runner& runner) {
    const int64_t whole = right.shape[1] / kWidth;
    const View panels{right.data,
                      right.dtype,
                      {whole, right.shape[0], kWidth},
                      {kWidth * right.strides[1], right.strides[0], right.strides[1]}};
    runner.copy(panels, packed.narrow(0, 0, whole));
    if (const int64_t rest = right.shape[1] % kWidth; rest > 0) {
      const View last = packed.select(0, whole);
      runner.fill(last, 0);
      runner.copy(right.narrow(1, whole * kWidth, rest), last.narrow(1, 0, rest));
    }
  }

  void multiply_block(const View& left, const View& bias, const View& out, int64_t first_row, int64_t column) const {
    const int64_t rows = std::min(kRows, left.shape[0] - first_row);
    const int64_t used = std::min(kWidth, columns_ - column);
    float* const results = out.as<float>() + first_row * columns_ + column;
    alignas(64) std::array<float, kRows * kWidth> overhanging;
    const bool fits = used == kWidth;
    PanelMatmul{left.as<float>() + first_row * left.strides[0],
                left.strides[0],
                left.strides[1],
                packed_ + column * inner_,
                kWidth,
                fits ? results : overhanging.data(),
                fits ? columns_ : kWidth,
                inner_,
                false}
        .run(rows, used <= kWidth / 2 ? kWidth / 2 : kWidth);
    for (int64_t row = 0; row < rows; ++row) {
      float* const result = results + row * columns_;
      if (!fits) std::copy_n(&overhanging[row * kWidth], used, result);
      if (!bias.present()) continue;
      const float* const offsets = bias.as<float>() + column;
#pragma omp simd
      for (int64_t index = 0; index < used; ++index) result[index] += offsets[index];
    }
  }

  int64_t inner_;
  int64_t columns_;
  const float* packed_;
};

}  // namespace

void packed_matmul_kernel(const ir::Matmul& matmul, Runner& runner) {
  Panels(matmul.b, runner).multiply(matmul.a, staged_input(runner, matmul.bias), matmul.out);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(packed_matmul_kernel);

void multiply_packed(const ir::Matmul& matmul, Runner& runner) {
  HWY_DYNAMIC_DISPATCH(packed_matmul_kernel)(matmul, runner);
}

}  // namespace spool::cpu
#endif
