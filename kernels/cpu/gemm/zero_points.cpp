#include "kernels/cpu/gemm/zero_points.h"

#include "kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/zero_points.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

void zero_points_kernel(const ZeroPoints& points, const View& a, const View& out) {
  using Word = std::uint32_t;
  const int64_t depth = a.shape[1];
  const int64_t columns = out.shape[1];
  const Word a_zero = points.a_zero;
  const std::int32_t* const b_zero = points.b_zero;
  const std::int32_t* const column_sums = points.column_sums;
  const float* const scale = points.scale;
  const float* const bias = points.bias;
  for (int64_t row = 0; row < out.shape[0]; ++row) {
    const std::uint8_t* bytes = a.as<std::uint8_t>() + row * a.strides[0];
    Word row_sum = 0;
#pragma omp simd reduction(+ : row_sum)
    for (int64_t index = 0; index < depth; ++index) row_sum += bytes[index];

    Word* sums = out.as<Word>() + row * out.strides[0];
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column)
      sums[column] -= row_sum * b_zero[column] + a_zero * column_sums[column];
    if (scale == nullptr) continue;

    auto* reals = reinterpret_cast<float*>(sums);
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column)
      reals[column] = static_cast<float>(static_cast<std::int32_t>(sums[column])) * scale[column] + bias[column];
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(zero_points_kernel);

void ZeroPoints::subtract(const View& a, const View& out) const {
  HWY_DYNAMIC_DISPATCH(zero_points_kernel)(*this, a, out);
}

}  // namespace spool::cpu
#endif
