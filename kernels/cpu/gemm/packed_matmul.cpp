#include "kernels/cpu/gemm/packed_matmul.h"

#include <algorithm>
#include <array>
#include <memory>

#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"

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
  explicit Panels(const View& right)
      : inner_(right.shape[0]),
        columns_(right.shape[1]),
        packed_(cpu_backend(), DType::f32, {ceil_div(columns_, kWidth), inner_, kWidth}) {
    const int64_t whole = columns_ / kWidth;
    const View panels{right.data,
                      right.dtype,
                      {whole, inner_, kWidth},
                      {kWidth * right.strides[1], right.strides[0], right.strides[1]}};
    cpu_backend().copy(panels, packed_.view().narrow(0, 0, whole));
    if (const int64_t rest = columns_ % kWidth; rest > 0) {
      const View last = packed_.view().select(0, whole);
      cpu_backend().fill(last, 0);
      cpu_backend().copy(right.narrow(1, whole * kWidth, rest), last.narrow(1, 0, rest));
    }
  }

  void multiply(const View& left, const View& bias, const View& out) const {
    // With few rows, reading the panel costs more than the arithmetic.
    const int64_t cost = std::max<int64_t>(left.shape[0], 4) * inner_ * kWidth / 16;
    parallel_for(packed_.view().shape[0], cost, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t panel = begin; panel < end; ++panel) {
        for (int64_t row = 0; row < left.shape[0]; row += kRows) multiply_block(left, bias, out, row, panel * kWidth);
      }
    });
  }

 private:
  static constexpr int64_t kWidth = int64_t{PanelMatmul::kMostVectors} * Simd<float>::kLanes;
  static constexpr int64_t kRows = 48;

  void multiply_block(const View& left, const View& bias, const View& out, int64_t first_row, int64_t column) const {
    const int64_t rows = std::min(kRows, left.shape[0] - first_row);
    const int64_t used = std::min(kWidth, columns_ - column);
    float* const results = out.as<float>() + first_row * columns_ + column;
    alignas(64) std::array<float, kRows * kWidth> overhanging;
    const bool fits = used == kWidth;
    PanelMatmul{left.as<float>() + first_row * inner_,
                inner_,
                1,
                packed_.view().as<float>() + column * inner_,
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
  Scratch packed_;
};

}  // namespace

PreparedProduct packed_product_kernel(const View& right) {
  return std::bind_front(&Panels::multiply, std::make_shared<Panels>(right));
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(packed_product_kernel);

PreparedProduct pack_for_products(const View& right) { return HWY_DYNAMIC_DISPATCH(packed_product_kernel)(right); }

}  // namespace spool::cpu
#endif
