#pragma once

// The frame around a generated program. A thread takes `kWidth` neighbouring elements, and moves them with one wide
// access for each operand. `Program` gives the types, the sizes, and the functions `load`, `compute` and `store`.

#include "kernels/cuda/device/prelude.cuh"

namespace spool::cuda {

enum class Access { literal, scalar, vector };

template <class Stored, int kWidth>
struct alignas(sizeof(Stored) * kWidth) Packet {
  Stored lanes[kWidth];
};

/// Each operand's position in some of the loops.
template <class Program>
struct Cursor {
  using T = typename Program::T;
  using Index = typename Program::Index;
  static constexpr int kWidth = Program::kWidth;

  /// Moves to an iteration of the loops from `kFirst` to before `kEnd`.
  template <int kFirst, int kEnd>
  void advance(Index iteration) {
#pragma unroll
    for (int loop = kFirst; loop < kEnd; ++loop) {
      const auto size = static_cast<Index>(loops.sizes[loop]);
      const Index index = loop + 1 == kEnd ? iteration : iteration % size;
      iteration /= size;
#pragma unroll
      for (int operand = 0; operand < Program::kOperands; ++operand) {
        offsets[operand] += index * static_cast<Index>(loops.operands[operand].strides[loop]);
      }
    }
  }

  template <class Stored>
  Stored* address(int operand) const {
    return reinterpret_cast<Stored*>(loops.operands[operand].data) + offsets[operand];
  }

  template <class Stored, Access kAccess>
  void read(int operand, T (&lanes)[kWidth]) const {
    if constexpr (kAccess == Access::vector) {
      const auto packet = *reinterpret_cast<const Packet<Stored, kWidth>*>(address<Stored>(operand));
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = convert<T>(packet.lanes[lane]);
    } else {
      const T value =
          kAccess == Access::literal ? bits_as<T>(loops.operands[operand].data) : convert<T>(*address<Stored>(operand));
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = value;
    }
  }

  template <class Stored, int kCount>
  void write(int operand, const T (&lanes)[kWidth]) const {
    Packet<Stored, kCount> packet;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) packet.lanes[lane] = convert<Stored>(lanes[lane]);
    *reinterpret_cast<Packet<Stored, kCount>*>(address<Stored>(operand)) = packet;
  }

  /// Runs the program here.
  void evaluate(T (&outputs)[Program::kOutputs][kWidth]) const {
    T inputs[Program::kOperands - Program::kOutputs][kWidth];
    Program::load(*this, inputs);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) Program::compute(inputs, outputs, lane);
  }

  const LoopArguments<Program::kRank, Program::kOperands>& loops;
  Index offsets[Program::kOperands] = {};
};

template <class Program, class Arguments>
void pointwise(const Arguments& arguments) {
  if (thread_number() >= arguments.tail.count) return;
  Cursor<Program> cursor{arguments.loops};
  cursor.template advance<0, Program::kRank>(static_cast<typename Program::Index>(thread_number()));
  typename Program::T outputs[Program::kOutputs][Program::kWidth];
  cursor.evaluate(outputs);
  Program::store(cursor, outputs);
}

template <class Program, class Each>
void pointwise(const Batch<Each>& batch) {
  pointwise<Program>(batch.rows[blockIdx.y]);
}

}  // namespace spool::cuda
