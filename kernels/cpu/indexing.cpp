#include <algorithm>

#include "kernels/common/fault.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"
#include "src/ir/loop_nest.h"

namespace spool::cpu {
namespace {

struct Indexed {
  const View& table;
  int axis;
  const View& index;
  const View& values;
};

/// Calls `move(table element, value)` for the part of the loops in which the loop `cut` runs from `begin` to `end`.
template <class T, class Index, class Move>
void move_part(const Indexed& problem, LoopNest loops, int cut, int64_t begin, int64_t end, Move move) {
  const int64_t size = problem.table.shape[problem.axis];
  const int64_t stride = problem.table.strides[problem.axis];
  const auto position = [=](int64_t index) {
    check_index(index, size, Fault::index_out_of_range);
    return index * stride;
  };
  loops.sizes[cut] = end - begin;
  const int64_t length = loops.sizes[0];
  const int64_t value_step = loops.strides[0][kIndexedValues];
  const int64_t index_step = loops.strides[0][kIndexedIndex];
  const int64_t table_step = loops.strides[0][kIndexedTable];
  const bool shares_indices = loops.rank > 1 && loops.strides[1][kIndexedIndex] == 0;
  const Index* checked = nullptr;
  const int64_t rows = loops.count(1);
  LoopNest::PerOperand offsets{};
  for (int64_t row = 0, inner = 0; row < rows; ++row, inner = inner + 1 == loops.sizes[1] ? 0 : inner + 1) {
    if (inner == 0) offsets = loops.offsets(row, 1);
    const auto start = [&](int operand) {
      return offsets[operand] + inner * loops.strides[1][operand] + begin * loops.strides[cut][operand];
    };
    T* values = problem.values.as<T>() + start(kIndexedValues);
    const Index* index = problem.index.as<Index>() + start(kIndexedIndex);
    T* table = problem.table.as<T>() + start(kIndexedTable);
    if (index_step == 0 && value_step == 1 && table_step == 1) {
      T* table_row = table + position(*index);
#pragma omp simd
      for (int64_t column = 0; column < length; ++column) move(table_row[column], values[column]);
    } else if (shares_indices && index_step == 1 && value_step == 1 && table_step == 0 && stride == 1) {
      // As in a flip or a resize, where the indices need checking only once.
      for (int64_t column = 0; column < (index != checked ? length : 0); ++column) position(index[column]);
      checked = index;
#pragma GCC unroll 8
      for (int64_t column = 0; column < length; ++column) move(table[index[column]], values[column]);
    } else {
      for (int64_t column = 0; column < length; ++column) {
        move(table[column * table_step + position(index[column * index_step])], values[column * value_step]);
      }
    }
  }
}

/// Threads that write to the table must differ along an axis that is not indexed.
template <class T, class Move>
void move_all(const Indexed& problem, bool writes_table, Move move) {
  const LoopNest loops = indexed_loop_nest(problem.table, problem.axis, problem.index, problem.values);
  const auto can_cut = [&](int loop) { return !writes_table || loops.strides[loop][kIndexedTable] != 0; };
  int cut = std::max(loops.rank - 1, 0);
  while (cut > 0 && !can_cut(cut)) --cut;
  parallel_for(loops.sizes[cut], can_cut(cut) ? loops.count() / loops.sizes[cut] : 0, [&](int64_t begin, int64_t end) {
    const auto part =
        problem.index.dtype == DType::i64 ? move_part<T, int64_t, Move> : move_part<T, std::int32_t, Move>;
    part(problem, loops, cut, begin, end, move);
  });
}

template <class T>
void copy_as(const Indexed& problem, bool writes_table) {
  if (writes_table) return move_all<T>(problem, true, [](T& entry, const T& value) { entry = value; });
  move_all<T>(problem, false, [](const T& entry, T& value) { value = entry; });
}

void copy(const Indexed& problem, bool writes_table) {
  switch (size_of(problem.table.dtype)) {
    case 1:
      return copy_as<std::uint8_t>(problem, writes_table);
    case 2:
      return copy_as<std::uint16_t>(problem, writes_table);
    case 4:
      return copy_as<std::uint32_t>(problem, writes_table);
    default:
      return copy_as<std::uint64_t>(problem, writes_table);
  }
}

template <class T>
void scatter_as(const Indexed& problem, Reducer reducer) {
  if (reducer == Reducer::sum) return move_all<T>(problem, true, [](T& entry, const T& value) { entry += value; });
  move_all<T>(problem, true, [reducer](T& entry, const T& value) { entry = folded(reducer, entry, value); });
}

}  // namespace

void run(const ir::Gather& gather, Runner& /*runner*/) {
  const auto& [table, axis, index, values] = gather;
  copy({table, axis, index, values}, false);
}

void run(const ir::Scatter& scatter, Runner& /*runner*/) {
  const auto& [table, axis, index, values, reducer, overwrites] = scatter;
  const Indexed problem{table, axis, index, values};
  if (overwrites) return copy(problem, true);
  if (table.dtype == DType::i64) return scatter_as<int64_t>(problem, reducer);
  (table.dtype == DType::f32 ? scatter_as<float> : scatter_as<double>)(problem, reducer);
}

}  // namespace spool::cpu
