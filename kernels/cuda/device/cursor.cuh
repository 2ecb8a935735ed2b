#pragma once

// A generated `Program` gives the types and the sizes, a function `fetch` that loads the inputs which move from turn to
// turn, and a function `run` of a *frame*. The frame decides which elements a thread visits: it has a cursor `start`,
// and its `sweep(body)` calls `body(cursor, fetched)` for each. It fetches for `kTurns` of them before it uses any, so
// that many loads are in flight.

#include "kernels/cuda/device/lanes.cuh"

namespace spool::cuda {

/// Each operand's position in some of the loops.
template <class Program>
struct Cursor {
  using Index = typename Program::Index;

  /// Moves on by an iteration of the loops from `kFirst` to before `kEnd`.
  template <int kFirst, int kEnd>
  __forceinline__ Cursor advanced(Index iteration) const {
    Cursor moved = *this;
#pragma unroll
    for (int loop = kFirst; loop < kEnd; ++loop) {
      const auto size = static_cast<Index>(loops.sizes[loop]);
      const Index index = loop + 1 == kEnd ? iteration : iteration % size;
      iteration /= size;
#pragma unroll
      for (int operand = 0; operand < Program::kOperands; ++operand) {
        moved.offsets[operand] += index * static_cast<Index>(loops.operands[operand].strides[loop]);
      }
    }
    return moved;
  }

  template <class Stored>
  Stored* address(int operand) const {
    return reinterpret_cast<Stored*>(loops.operands[operand].data) + offsets[operand];
  }

  const LoopArguments<Program::kRank, Program::kOperands>& loops;
  Index offsets[Program::kOperands] = {};
};

template <class Program>
__forceinline__ auto literal(const Cursor<Program>& at, int operand) {
  return in_all_lanes<Program::kWidth>(bits_as<typename Program::T>(at.loops.operands[operand].data));
}

template <class Stored, int kCount, class Program>
__forceinline__ Packet<Stored, kCount> load(const Cursor<Program>& at, int operand) {
  return *reinterpret_cast<const Packet<Stored, kCount>*>(at.template address<Stored>(operand));
}

template <class Stored, int kCount, class Program, class Values>
__forceinline__ void store(const Cursor<Program>& at, int operand, const Values& values) {
  *reinterpret_cast<Packet<Stored, kCount>*>(at.template address<Stored>(operand)) = packed<Stored, kCount>(values);
}

}  // namespace spool::cuda
