#include <algorithm>
#include <memory>

#include "kernels/common/matrix.h"
#include "kernels/common/staged_convolution.h"
#include "kernels/common/stepwise.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/gemm/packed_matmul.h"
#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/threads.h"
#include "src/runtime/lru_cache.h"

// Chooses who computes a product, a convolution or a recurrence. The rules depend only on shapes, dtypes and the number
// of threads, so results repeat from run to run.

namespace spool::cpu {
namespace {

/// Below this many multiply-adds, a call into a library costs more than the arithmetic.
constexpr int64_t kTinyProduct = 1024;

bool on_onednn(DType dtype) {
  if constexpr (onednn::kIsBuilt) return onednn::supports(dtype);
  return false;
}

/// On processors with AVX2 alone, OpenBLAS is up to a fifth faster than oneDNN once every side of a product is long.
bool is_faster_on_blas(int64_t rows, int64_t inner, int64_t columns) {
  constexpr int64_t kShortestSide = 256;
  if constexpr (onednn::kIsBuilt) {
    static const bool has_avx2_alone = blas::uses_avx2() && !onednn::uses_avx512();
    return has_avx2_alone && std::min({rows, inner, columns}) >= kShortestSide;
  }
  return true;
}

/// 16-bit floats are computed as f32 where the processor lacks them.
DType working_dtype(DType dtype) { return on_onednn(dtype) ? dtype : arithmetic_type(dtype); }

void multiply_tiny(const View& a, const View& b, const View& bias, const View& out) {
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

void multiply_on_blas(const View& a, const View& b, const View& bias, const View& out) {
  if (bias.present()) cpu_backend().copy(bias, out);
  if (out.shape.size() == 2) return blas::multiply(a, b, out, bias.present());
  // With fewer matrices than threads, the threads serve better within each product.
  const int64_t cost = out.shape[0] < available_threads() ? 0 : out.shape[1] * out.shape[2] * a.shape[2] / 8;
  parallel_for(out.shape[0], cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      blas::multiply(a.select(0, index), b.select(0, index), out.select(0, index), bias.present());
    }
  });
}

/// Whether this is the weight's gradient of a 1x1 convolution, and so just a product, which OpenBLAS should take.
bool is_weight_product(const Convolution& like) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  return like.pass == ConvolutionPass::weight && like.window.groups == 1 && is_plain(like.window.height) &&
         is_plain(like.window.width) &&
         is_faster_on_blas(like.weight.shape[0], blas::by_pixel(like.input).shape[0], like.weight.shape[1]);
}

/// The views are dense and channels-last.
PreparedConvolution kernel_for(const Convolution& like) {
  if (PreparedConvolution winograd = prepare_winograd(like)) return winograd;
  if (is_weight_product(like)) {
    return [](const Convolution& each) {
      blas::multiply(blas::by_pixel(each.output).transposed(), blas::by_pixel(each.input), blas::by_pixel(each.weight),
                     false);
    };
  }
  if constexpr (onednn::kIsBuilt) {
    if (on_onednn(like.input.dtype)) return onednn::prepare_convolution(like);
  }
  return blas::convolve;
}

PreparedProduct prepare_on_library(int64_t rows, const View& right, bool with_bias) {
  if constexpr (onednn::kIsBuilt) {
    if (on_onednn(right.dtype) && rows * right.shape.numel() > kTinyProduct) {
      return onednn::prepare_product(rows, Matrix(cpu_backend(), right, right.dtype).view(), with_bias);
    }
  }
  const auto ready = std::make_shared<Matrix>(cpu_backend(), right, working_dtype(right.dtype));
  return [ready](const View& left, const View& bias, const View& out) {
    cpu_backend().matmul(left, ready->view(), bias, out);
  };
}

PreparedConvolution prepare_staged(const Convolution& like) {
  const DType dtype = working_dtype(like.input.dtype);
  const auto weight = std::make_shared<Staged>(Staged::input(cpu_backend(), like.weight, dtype, channels_last()));
  const auto stage = [dtype, weight](Convolution convolution) {
    convolution.weight = weight->view();
    return StagedConvolution(cpu_backend(), convolution, dtype, channels_last());
  };
  return [stage, kernel = kernel_for(stage(like).problem())](const Convolution& convolution) {
    const StagedConvolution staged = stage(convolution);
    kernel(staged.problem());
    staged.write_back();
  };
}

/// A prepared kernel suits one number of threads, but a compiled function may be called both inside and outside a
/// parallel region. Each gets a kernel of its own.
template <class Kernel>
class KernelPerTeam {
 public:
  template <class Prepare>
  std::shared_ptr<const Kernel> get(Prepare prepare) {
    return kernels_.get(CacheKey(available_threads(), on_onednn(DType::f32)), prepare);
  }

 private:
  LruCache<Kernel> kernels_{2};
};

/// Calls `body(first, count)` on parts of a recurrence's batch. Sequences are independent, so if each thread can take
/// enough of them and keep the weights in its cache, it runs all their steps without ever waiting for another.
/// Otherwise the threads share each step.
template <class Body>
void for_each_batch_part(const Recurrence& recurrence, Body body) {
  constexpr std::size_t kMostWeightBytes = std::size_t{2} << 20;
  // A step on weights this small is over before threads could meet.
  constexpr std::size_t kSmallWeightBytes = std::size_t{256} << 10;
  const int64_t fewest_rows = recurrence.weight.dense_bytes() <= kSmallWeightBytes ? 1 : 4;
  const int64_t batch = recurrence.hidden.shape[1];
  if (batch < fewest_rows * available_threads() || recurrence.weight.dense_bytes() > kMostWeightBytes) {
    const FlushSubnormals flush;
    return body(0, batch);
  }
  parallel_for(batch, recurrence.hidden.shape[0] * recurrence.weight.shape.numel() / 8,
               [&](int64_t begin, int64_t end) { body(begin, end - begin); });
}

}  // namespace

void CpuBackend::matmul(const View& a, const View& b, const View& bias, const View& out) {
  if (out.shape.size() == 2 && out.shape.numel() * a.shape[1] <= kTinyProduct && out.dtype == DType::f32) {
    return multiply_tiny(a, b, bias, out);
  }
  const DType dtype = working_dtype(out.dtype);
  const Matrix left(*this, a, dtype);
  const Matrix right(*this, b, dtype);
  const Staged offset = Staged::input(*this, bias, dtype, {0});
  const Staged result = Staged::output(*this, out, dtype, all_axes(out.shape.size()));
  auto multiply = multiply_on_blas;
  if constexpr (onednn::kIsBuilt) {
    if (on_onednn(dtype) && !is_faster_on_blas(out.shape[out.shape.size() - 2], a.shape.back(), out.shape.back()))
      multiply = onednn::multiply;
  }
  multiply(left.view(), right.view(), offset.view(), result.view());
  result.write_back();
}

PreparedProduct CpuBackend::prepare_product(int64_t rows, const View& right, bool with_bias) {
  constexpr int64_t kMostRowsOnOwnKernel = 64;
  if (right.dtype == DType::f32 && rows <= kMostRowsOnOwnKernel) return pack_for_products(right);
  const auto kernels = std::make_shared<KernelPerTeam<PreparedProduct>>();
  const auto prepare = [=] { return prepare_on_library(rows, right, with_bias); };
  kernels->get(prepare);
  return [=](const View& left, const View& bias, const View& out) { (*kernels->get(prepare))(left, bias, out); };
}

void CpuBackend::convolve(const Convolution& convolution) {
  const StagedConvolution staged(*this, convolution, working_dtype(convolution.input.dtype), channels_last());
  kernel_for(staged.problem())(staged.problem());
  staged.write_back();
}

PreparedConvolution CpuBackend::prepare_convolution(const Convolution& like) {
  const auto kernels = std::make_shared<KernelPerTeam<PreparedConvolution>>();
  kernels->get([&] { return prepare_staged(like); });
  return [kernels](const Convolution& each) { (*kernels->get([&] { return prepare_staged(each); }))(each); };
}

void CpuBackend::recur(const Recurrence& recurrence) {
  for_each_batch_part(
      recurrence, [&](int64_t first, int64_t count) { recur_stepwise(*this, narrow_batch(recurrence, first, count)); });
}

void CpuBackend::recur_backward(const Recurrence& recurrence, const RecurrenceGradients& gradients) {
  for_each_batch_part(recurrence, [&](int64_t first, int64_t count) {
    recur_backward_stepwise(*this, narrow_batch(recurrence, first, count), narrow_batch(gradients, first, count));
  });
}

}  // namespace spool::cpu
