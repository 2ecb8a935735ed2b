#pragma once

#include "kernels/cuda/device/lanes.cuh"

namespace spool::cuda {

/// `kThreads` threads share a row: one warp, or the whole block. Each takes `kWidth` classes at a time.
template <class T, int kThreads, int kWidth>
struct CrossEntropyRow {
  using Values = Lanes<T, kWidth>;

  /// Calls `visit(first column, logits)` for this thread's part of a row.
  template <class Visit>
  static __forceinline__ void sweep(const T* logits, long long classes, Visit visit) {
    constexpr int kTurns = 4;
    constexpr int kApart = kThreads * kWidth;
    for (long long first = threadIdx.x % kThreads * kWidth; first < classes; first += kTurns * kApart) {
      Values fetched[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (first + turn * kApart < classes)
          fetched[turn] = *reinterpret_cast<const Values*>(logits + first + turn * kApart);
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (first + turn * kApart < classes) visit(first + turn * kApart, fetched[turn]);
      }
    }
  }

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
    sweep(logits, classes, [&](long long /*first*/, const Values& values) {
      for (const T value : values.lanes) peak = fmax(peak, value);
    });
    peak = across_row(peak, [](T a, T b) { return fmax(a, b); });
    T exponentials = 0;
    T shifted = 0;
    sweep(logits, classes, [&](long long /*first*/, const Values& values) {
      for (const T value : values.lanes) {
        exponentials += exp(value - peak);
        shifted += value - peak;
      }
    });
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
    sweep(logits, classes, [&](long long first, const Values& values) {
      Values grads;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        const T wanted = smoothing / static_cast<T>(classes) + (first + lane == target ? 1 - smoothing : 0);
        grads[lane] = counts ? (exp(values[lane] - peak - log_total) - wanted) * loss_grad : 0;
      }
      *reinterpret_cast<Values*>(static_cast<T*>(arguments.out) + row * classes + first) = grads;
    });
  }
};

}  // namespace spool::cuda
