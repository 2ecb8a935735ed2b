#pragma once

#include "kernels/cuda/device/prelude.cuh"

namespace spool::cuda {

/// `kThreads` threads share a row: one warp, or the whole block.
template <class T, int kThreads>
struct CrossEntropyRow {
  /// Gives every thread of the row the fold of all their values.
  template <class Fold>
  static T across_row(T value, Fold fold) {
    for (int distance = 16; distance > 0; distance /= 2) value = fold(value, __shfl_xor_sync(~0U, value, distance));
    if constexpr (kThreads > 32) {
      __shared__ T by_warp[kThreads / 32];
      __syncthreads();
      if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
      __syncthreads();
      value = by_warp[0];
      for (int warp = 1; warp < kThreads / 32; ++warp) value = fold(value, by_warp[warp]);
    }
    return value;
  }

  static void forward(const CrossEntropyArguments& arguments) {
    const long long row = thread_number() / kThreads;
    const int rank = threadIdx.x % kThreads;
    if (row >= arguments.rows) return;
    const long long classes = arguments.classes;
    const T* logits = static_cast<const T*>(arguments.logits) + row * classes;
    T peak = logits[0];
    for (long long column = rank; column < classes; column += kThreads) peak = fmax(peak, logits[column]);
    peak = across_row(peak, [](T a, T b) { return fmax(a, b); });
    T exponentials = 0;
    T shifted = 0;
    for (long long column = rank; column < classes; column += kThreads) {
      exponentials += exp(logits[column] - peak);
      shifted += logits[column] - peak;
    }
    const auto add = [](T a, T b) { return a + b; };
    const T log_total = log(across_row(exponentials, add));
    const T mean_logit = across_row(shifted, add) / static_cast<T>(classes);
    if (rank != 0) return;

    static_cast<T*>(arguments.statistics)[2 * row] = peak;
    static_cast<T*>(arguments.statistics)[2 * row + 1] = log_total;
    const long long target = arguments.targets[row];
    const bool counts = target != arguments.ignore_index && check_index(target, classes, Fault::class_out_of_range);
    static_cast<T*>(arguments.per_row)[row] =
        counts ? smoothed_loss<T>(logits[target] - peak, mean_logit, log_total, static_cast<T>(arguments.smoothing))
               : 0;
    static_cast<T*>(arguments.out)[row] = counts ? 1 : 0;
  }

  static void backward(const CrossEntropyArguments& arguments) {
    const long long row = thread_number() / kThreads;
    if (row >= arguments.rows) return;
    const long long classes = arguments.classes;
    const long long target = arguments.targets[row];
    const bool counts = target != arguments.ignore_index && target >= 0 && target < classes;
    const T* logits = static_cast<const T*>(arguments.logits) + row * classes;
    const T peak = static_cast<const T*>(arguments.statistics)[2 * row];
    const T log_total = static_cast<const T*>(arguments.statistics)[2 * row + 1];
    const T loss_grad = static_cast<const T*>(arguments.per_row)[row * arguments.per_row_stride];
    const auto smoothing = static_cast<T>(arguments.smoothing);
    for (long long column = threadIdx.x % kThreads; column < classes; column += kThreads) {
      const T wanted = smoothing / static_cast<T>(classes) + (column == target ? 1 - smoothing : 0);
      const T grad = (exp(logits[column] - peak - log_total) - wanted) * loss_grad;
      static_cast<T*>(arguments.out)[row * classes + column] = counts ? grad : 0;
    }
  }
};

}  // namespace spool::cuda
