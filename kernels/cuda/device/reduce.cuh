#pragma once

// The frame of a reduction, or of a chain of them. The kept loops come first in the arguments, then the reduced ones.
// Neighbouring threads always read neighbouring memory, so they share a result if the innermost loop is reduced
// (`kAlongRows`), and have neighbouring results otherwise.
//
// After a sweep, every thread has its results, and may sweep again; a row that fits stays in registers for that
// (`kHoldsRow`). A single long sweep is split over the rows of the grid instead. The last block to finish then merges
// the partial totals, always in the same order, and goes on alone.

#include "kernels/cuda/device/cursor.cuh"
#include "kernels/cuda/device/totals.cuh"

namespace spool::cuda {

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

/// A place for each thread of the block. All totals with such partials take turns with it.
template <class Partial>
Partial* exchange() {
  __shared__ Partial partials[kBlockThreads];
  return partials;
}

/// Merges the totals of the threads whose numbers differ only in the bits from `low` to below `high`. All of them get
/// the same bits, since they merge in the same order.
template <class Total>
__forceinline__ void merge_across_threads(Total& own, unsigned low, unsigned high) {
  using Partial = typename Total::Partial;
  for (; low < high && low < kWarpThreads; low *= 2) {
    Partial second;
    const bool is_second = (threadIdx.x & low) != 0;
#pragma unroll
    for (unsigned index = 0; index < sizeof(Partial) / sizeof(second[0]); ++index) {
      const auto other = __shfl_xor_sync(~0U, own.total[index], low);
      second[index] = is_second ? own.total[index] : other;
      own.total[index] = is_second ? other : own.total[index];
    }
    Total::merge(own.total, second);
  }
  if (low >= high) return;
  Partial* const partials = exchange<Partial>();
  __syncthreads();
  partials[threadIdx.x] = own.total;
  __syncthreads();
  const unsigned first = threadIdx.x & ~(high - low);
  own.total = partials[first];
  for (unsigned other = low; other < high; other += low) Total::merge(own.total, partials[first + other]);
}

template <class Program>
struct ReduceFrame {
  using Index = typename Program::Index;
  using Fetched = typename Program::Fetched;
  static constexpr int kTurns = Program::kTurns;

  template <class Arguments>
  __forceinline__ explicit ReduceFrame(const Arguments& arguments)
      : tail(arguments.tail),
        sharing(static_cast<unsigned>(tail.reducing_threads)),
        step(Program::kAlongRows ? 1 : kBlockThreads / sharing),
        rank(threadIdx.x / step & (sharing - 1)),
        kept(1LL * blockIdx.x * (kBlockThreads / sharing) +
             (Program::kAlongRows ? threadIdx.x / sharing : threadIdx.x & (step - 1))),
        end(in_range() ? static_cast<Index>(tail.reduced_count) : 0),
        start(Cursor<Program>{arguments.loops}.template advanced<0, Program::kKeptRank>(
            in_range() ? static_cast<Index>(kept) : 0)) {
    if constexpr (Program::kHoldsRow) fetch(rank);
  }

  template <class Body>
  __forceinline__ void sweep(Body body) {
    if constexpr (Program::kHoldsRow) return visit(rank, body);
    const Index batch = kTurns * sharing;
    for (Index first = blockIdx.y * batch + rank; first < end; first += gridDim.y * batch) {
      fetch(first);
      visit(first, body);
    }
  }

  /// Gives each thread the totals of its whole row. Returns false if another block is to go on with those.
  template <class... Totals>
  __forceinline__ bool gather(Totals&... totals) const {
    (totals.close(), ...);
    (merge_across_threads(totals, step, step * sharing), ...);
    if (!Program::kMaySplit || gridDim.y == 1) return true;
    char* memory = static_cast<char*>(tail.partials);
    (publish(totals, partials_for<Totals>(memory)), ...);
    if (!is_last_block(tail.finished)) return false;
    memory = static_cast<char*>(tail.partials);
    (collect(totals, partials_for<Totals>(memory)), ...);
    return true;
  }

  /// Whether this thread stores what there is one of for each row. That may be what the others have read.
  bool stores_for_row() const {
    __syncthreads();
    return rank == 0 && in_range();
  }

  bool in_range() const { return kept < tail.kept_count; }

  __forceinline__ Cursor<Program> at(Index reduced) const {
    return start.template advanced<Program::kKeptRank, Program::kRank>(reduced);
  }

  __forceinline__ void fetch(Index first) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (first + turn * sharing < end) fetched[turn] = Program::fetch(at(first + turn * sharing));
    }
  }

  template <class Body>
  __forceinline__ void visit(Index first, Body& body) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (first + turn * sharing < end) body(at(first + turn * sharing), fetched[turn]);
    }
  }

  /// Takes a total's part of the scratch memory, and gives this thread's column of it.
  template <class Total>
  typename Total::Partial* partials_for(char*& memory) const {
    auto* const partials = reinterpret_cast<typename Total::Partial*>(memory);
    memory += (gridDim.y * tail.kept_count * sizeof(*partials) + 15) / 16 * 16;
    return partials + kept;
  }

  template <class Total>
  __forceinline__ void publish(const Total& own, typename Total::Partial* partials) const {
    if (rank == 0 && in_range()) partials[blockIdx.y * tail.kept_count] = own.total;
  }

  template <class Total>
  __forceinline__ void collect(Total& own, const typename Total::Partial* partials) const {
    own.total = Total::empty();
#pragma unroll 2
    for (unsigned row = rank; row < (in_range() ? gridDim.y : 0); row += sharing) {
      const typename Total::Partial other = partials[row * tail.kept_count];
      Total::merge(own.total, other);
    }
    merge_across_threads(own, step, step * sharing);
  }

  const ReduceTail& tail;
  unsigned sharing;  ///< How many threads of the block have the same row,
  unsigned step;     ///< how far apart they are,
  unsigned rank;     ///< and which of them this is.
  long long kept;
  Index end;
  Cursor<Program> start;
  Fetched fetched[kTurns];
};

template <class Program, class Arguments>
__forceinline__ void reduce(const Arguments& arguments) {
  ReduceFrame<Program> frame(arguments);
  Program::run(frame);
}

}  // namespace spool::cuda
