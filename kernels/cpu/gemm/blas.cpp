#include "kernels/cpu/gemm/blas.h"

#include <cblas.h>

#include <atomic>
#include <limits>
#include <mutex>

#include "kernels/common/matrix.h"
#include "kernels/cpu/threads.h"
#include "src/base/error.h"

// Only recent releases of OpenBLAS have it.
extern "C" [[gnu::weak]] int blas_is_num_threads_set_explicitly;

namespace spool::cpu::blas {
namespace {

blasint narrow(int64_t size) {
  if (size > std::numeric_limits<blasint>::max()) fail("matmul", "OpenBLAS cannot take a size or stride of {}", size);
  return static_cast<blasint>(size);
}

/// Once any code in the process has called `openblas_set_num_threads`, recent releases divide a matmul among that many
/// threads, whatever team OpenMP gives them, and wait for ever for the missing ones. No function undoes that.
void follow_openmp() {
  if (&blas_is_num_threads_set_explicitly == nullptr) return;
  const std::atomic_ref is_set(blas_is_num_threads_set_explicitly);
  if (is_set.load(std::memory_order_relaxed) != 0) is_set = 0;
}

/// A build without threads has no locks by default, so two calls at once could get the same buffer.
std::unique_lock<std::mutex> take_turn() {
  static const bool is_sequential = openblas_get_parallel() == OPENBLAS_SEQUENTIAL;
  static std::mutex mutex;
  return is_sequential ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
}

template <class T, class Gemm>
void call(Gemm gemm, const Matrix& a, const Matrix& b, const Matrix& out, T keep) {
  const auto order = [](const Matrix& matrix) { return matrix.column_major() ? CblasTrans : CblasNoTrans; };
  const Shape& shape = out.view().shape;
  const auto turn = take_turn();
  follow_openmp();
  gemm(CblasRowMajor, order(a), order(b), narrow(shape[0]), narrow(shape[1]), narrow(a.view().shape[1]), T{1},
       a.view().as<T>(), narrow(a.leading()), b.view().as<T>(), narrow(b.leading()), keep, out.view().as<T>(),
       narrow(out.leading()));
}

}  // namespace

std::string description() {
  const std::string configuration = openblas_get_config();
  return configuration.substr(0, configuration.find(' ', configuration.find(' ') + 1)) + " for " +
         openblas_get_corename();
}

bool uses_avx2() {
  const std::string_view core = openblas_get_corename();
  return core == "Zen" || core == "Haswell";
}

void multiply(const View& a, const View& b, const View& out, bool accumulate) {
  Runner runner(cpu_backend());
  const Matrix left(runner, a, out.dtype);
  const Matrix right(runner, b, out.dtype);
  const Matrix result(runner, out, out.dtype);
  // OpenBLAS computes up to this many multiply-adds on the calling thread.
  constexpr int64_t kMostOnOneThread = 1 << 18;
  const LibraryCall scope(available_threads(), out.shape.numel() * a.shape[1] > kMostOnOneThread);
  if (out.dtype == DType::f32) return call(cblas_sgemm, left, right, result, accumulate ? 1.0F : 0.0F);
  call(cblas_dgemm, left, right, result, accumulate ? 1.0 : 0.0);
}

}  // namespace spool::cpu::blas
