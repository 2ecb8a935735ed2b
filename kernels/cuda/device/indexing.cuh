#pragma once

#include "kernels/cuda/device/cursor.cuh"
#include "src/ir/reducer.h"

namespace spool::cuda {

template <Reducer kReducer, class Bits, class T>
void fold_by_swapping(T* total, T value) {
  Bits seen = bits_as<Bits>(*total);
  for (Bits expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomicCAS(reinterpret_cast<Bits*>(total), expected,
                     bits_as<Bits>(folded(kReducer, bits_as<T>(expected), value)));
  }
}

template <Reducer kReducer, class T>
void fold_atomically(T* total, T value) {
  if constexpr (kReducer == Reducer::sum && kIsReal<T>) {
    atomicAdd(total, value);
  } else if constexpr (sizeof(T) == 4) {
    fold_by_swapping<kReducer, unsigned>(total, value);
  } else {
    fold_by_swapping<kReducer, unsigned long long>(total, value);
  }
}

/// The first `kSpread` loops are spread over threads, and each thread walks the others. The operands are the values,
/// the index and the table.
template <class Element, class Position, class Offset, int kLoops, int kSpread>
struct Indexed {
  using T = Element;
  using Index = Offset;
  static constexpr int kRank = kLoops;
  static constexpr int kOperands = 3;
  using Input = Arguments<LoopArguments<kRank, kOperands>, IndexedTail>;

  /// Calls `move(value, table entry)`, the latter null if the index is out of range.
  template <class Move>
  static void visit(const Input& arguments, Move move) {
    if (thread_number() >= arguments.tail.threads) return;
    const auto start =
        Cursor<Indexed>{arguments.loops}.template advanced<0, kSpread>(static_cast<Index>(thread_number()));
    for (Index turn = 0; turn < (kSpread < kRank ? arguments.tail.turns : 1); ++turn) {
      const auto cursor = start.template advanced<kSpread, kRank>(turn);
      const long long index = *cursor.template address<Position>(1);
      const bool valid = check_index(index, arguments.tail.table_size, Fault::index_out_of_range);
      move(*cursor.template address<T>(0),
           valid ? cursor.template address<T>(2) + index * arguments.tail.table_stride : nullptr);
    }
  }

  static void gather(const Input& arguments) {
    visit(arguments, [](T& value, const T* entry) { value = entry != nullptr ? *entry : T(); });
  }

  template <int kReducer>
  static void scatter(const Input& arguments) {
    visit(arguments, [](const T& value, T* entry) {
      if (entry == nullptr) return;
      if constexpr (kSpread < kRank) {
        *entry = folded(static_cast<Reducer>(kReducer), *entry, value);
      } else {
        fold_atomically<static_cast<Reducer>(kReducer)>(entry, value);
      }
    });
  }
};

}  // namespace spool::cuda
