#pragma once

// A reduction in one launch. The kept loops come first in the arguments, then the reduced ones. Neighbouring threads
// always read neighbouring memory, so they share a result if the innermost loop is reduced (`kAlongRows`), and have
// neighbouring results otherwise. Long reductions are split over the rows of the grid, and the last block to finish
// folds the partial totals, always in the same order.

#include "kernels/cuda/device/pointwise.cuh"

namespace spool::cuda {

template <class Program>
struct Totals {
  using T = typename Program::T;
  static constexpr int kOutputs = Program::kOutputs - Program::kStored;
  static constexpr int kWidth = Program::kWidth;

  void reset(T identity) {
#pragma unroll
    for (int index = 0; index < kOutputs * kWidth; ++index) at(index) = identity;
  }

  void fold(const T (*other)[kWidth]) {
#pragma unroll
    for (int index = 0; index < kOutputs * kWidth; ++index)
      at(index) = Program::fold(at(index), other[index / kWidth][index % kWidth]);
  }

  /// Leaves the fold of `count` threads, `step` apart, in the first of them. `rank` is this thread's place among them.
  void fold_across_block(int rank, int count, int step) {
    __shared__ Totals shared[kBlockThreads];
    for (int distance = count / 2; distance > 0; distance /= 2) {
      if (rank >= distance && rank < 2 * distance) shared[threadIdx.x] = *this;
      __syncthreads();
      if (rank < distance) fold(shared[threadIdx.x + distance * step].values);
    }
  }

  T& at(int index) { return values[index / kWidth][index % kWidth]; }

  alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) T values[kOutputs][kWidth];
};

/// Whether this block is the last of its column of the grid to get here, in which case it sees what the others wrote.
inline bool is_last_block(unsigned* finished) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(finished + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
  __syncthreads();
  __threadfence();
  return is_last;
}

template <class Program, class Arguments>
void reduce(const Arguments& arguments) {
  using T = typename Program::T;
  using Index = typename Program::Index;
  const ReduceTail& tail = arguments.tail;
  const int sharing = static_cast<int>(tail.reducing_threads);
  const int results = kBlockThreads / sharing;
  const int rank = Program::kAlongRows ? threadIdx.x % sharing : threadIdx.x / results;
  const int step = Program::kAlongRows ? 1 : results;
  const long long kept =
      1LL * blockIdx.x * results + (Program::kAlongRows ? threadIdx.x / sharing : threadIdx.x % results);
  const bool in_range = kept < tail.kept_count;

  Cursor<Program> start{arguments.loops};
  start.template advance<0, Program::kKeptRank>(static_cast<Index>(kept));
  Totals<Program> totals;
  totals.reset(bits_as<T>(tail.identity));
  const Index end = in_range ? static_cast<Index>(tail.reduced_count) : 0;
#pragma unroll 4
  for (Index reduced = blockIdx.y * sharing + rank; reduced < end; reduced += gridDim.y * sharing) {
    Cursor<Program> cursor = start;
    cursor.template advance<Program::kKeptRank, Program::kRank>(reduced);
    T values[Program::kOutputs][Program::kWidth];
    cursor.evaluate(values);
    Program::store(cursor, values);
    totals.fold(values + Program::kStored);
  }
  totals.fold_across_block(rank, sharing, step);

  if (gridDim.y > 1) {
    auto* partials = static_cast<Totals<Program>*>(tail.partials) + kept;
    if (rank == 0 && in_range) partials[blockIdx.y * tail.kept_count] = totals;
    if (!is_last_block(tail.finished)) return;
    totals.reset(bits_as<T>(tail.identity));
#pragma unroll 4
    for (unsigned row = rank; row < (in_range ? gridDim.y : 0); row += sharing)
      totals.fold(partials[row * tail.kept_count].values);
    totals.fold_across_block(rank, sharing, step);
  }
  if (rank != 0 || !in_range) return;

#pragma unroll
  for (auto& lanes : totals.values) {
#pragma unroll
    for (int lane = 1; lane < (Program::kAlongRows ? Program::kWidth : 0); ++lane)
      lanes[0] = Program::fold(lanes[0], lanes[lane]);
#pragma unroll
    for (T& lane : lanes) lane *= bits_as<T>(tail.scale);
  }
  Program::store_totals(start, totals.values);
}

}  // namespace spool::cuda
