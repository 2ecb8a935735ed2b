#pragma once

#include "kernels/cuda/device/pointwise.cuh"

namespace spool::cuda {

/// A thread for each value. The operands are the values, the index and the table.
template <class Element, class Position, class Offset, int kLoops>
struct Indexed {
  using T = Element;
  using Index = Offset;
  static constexpr int kRank = kLoops;
  static constexpr int kOperands = 3;
  static constexpr int kOutputs = 1;
  static constexpr int kWidth = 1;
  using Input = Arguments<LoopArguments<kRank, kOperands>, IndexedTail>;

  /// Calls `move(value, table entry)`, the latter null if the index is out of range.
  template <class Move>
  static void visit(const Input& arguments, Move move) {
    if (thread_number() >= arguments.tail.count) return;
    Cursor<Indexed> cursor{arguments.loops};
    cursor.template advance<0, kRank>(static_cast<Index>(thread_number()));
    const long long index = *cursor.template address<Position>(1);
    const bool valid = check_index(index, arguments.tail.table_size, Fault::index_out_of_range);
    move(*cursor.template address<T>(0),
         valid ? cursor.template address<T>(2) + index * arguments.tail.table_stride : nullptr);
  }

  static void gather(const Input& arguments) {
    visit(arguments, [](T& value, const T* entry) { value = entry != nullptr ? *entry : T(); });
  }

  static void scatter_add(const Input& arguments) {
    visit(arguments, [](const T& value, T* entry) {
      if (entry != nullptr) atomicAdd(entry, value);
    });
  }
};

}  // namespace spool::cuda
