#pragma once

// The frame of a pointwise program. The outermost loop is cut into a part for each turn, and a thread takes the same
// place in all parts. So what does not move along that loop, such as a channel's scale, is loaded only once.

#include "kernels/cuda/device/cursor.cuh"

namespace spool::cuda {

template <class Program>
struct PointwiseFrame {
  using Index = typename Program::Index;

  template <class Body>
  __forceinline__ void sweep(Body body) const {
    typename Program::Fetched fetched[Program::kTurns];
#pragma unroll
    for (int turn = 0; turn < Program::kTurns; ++turn) {
      if (has(turn)) fetched[turn] = Program::fetch(at(turn));
    }
#pragma unroll
    for (int turn = 0; turn < Program::kTurns; ++turn) {
      if (has(turn)) body(at(turn), fetched[turn]);
    }
  }

  bool has(int turn) const {
    return turn == 0 || thread + turn * static_cast<Index>(tail.threads) < static_cast<Index>(tail.count);
  }

  __forceinline__ Cursor<Program> at(int turn) const {
    return start.template advanced<Program::kRank - 1, Program::kRank>(turn * static_cast<Index>(tail.part));
  }

  Cursor<Program> start;
  const PointwiseTail& tail;
  Index thread;
};

template <class Program, class Arguments>
__forceinline__ void pointwise(const Arguments& arguments) {
  const long long thread = thread_number() - arguments.tail.first_block * kBlockThreads;
  if (thread >= arguments.tail.threads) return;
  const auto index = static_cast<typename Program::Index>(thread);
  PointwiseFrame<Program> frame{Cursor<Program>{arguments.loops}.template advanced<0, Program::kRank>(index),
                                arguments.tail, index};
  Program::run(frame);
}

template <class Program, class Each, int kBytes>
__forceinline__ void pointwise(const Batch<Each, kBytes>& batch) {
  int part = 0;
  for (int end = static_cast<int>(batch.count); end - part > 1;) {
    const int middle = (part + end) / 2;
    batch.parts[middle].tail.first_block <= blockIdx.x ? part = middle : end = middle;
  }
  pointwise<Program>(batch.parts[part]);
}

}  // namespace spool::cuda
