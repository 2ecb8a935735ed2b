#pragma once

#include <array>
#include <span>

#include "src/ir/kernels/programs.h"

namespace spool {

/// Nested loops that visit every element of a shape, with the step that each operand takes in each. Loop 0 is the
/// innermost. Axes of size 1 are dropped, and neighbours that every operand crosses evenly are merged. The loops past
/// `rank` have size 1.
struct LoopNest {
  using PerOperand = std::array<int64_t, Program::kMaxOperands>;

  int rank = 0;
  int operand_count = 0;
  std::array<int64_t, kMaxRank> sizes{1, 1, 1, 1, 1, 1, 1, 1};
  std::array<PerOperand, kMaxRank> strides{};  ///< In elements; 0 where an operand is broadcast.

  /// The number of iterations of the loops from `first` outwards.
  int64_t count(int first = 0) const;

  /// Each operand's offset at one iteration of the loops from `first` outwards.
  PerOperand offsets(int64_t iteration, int first) const {
    PerOperand result{};
    add_offsets(iteration, first, result);
    return result;
  }
  void add_offsets(int64_t iteration, int first, PerOperand& offsets) const;
};

/// The step that a view takes along an axis of a shape to which it broadcasts.
int64_t broadcast_stride(const View& view, const Shape& shape, int axis);

/// Loops over `shape`, in the order in which the operand `leader` lies in memory.
LoopNest loop_nest(const Shape& shape, std::span<const View> operands, int leader);

/// For a reduction: loops in the memory order of the input that has the most elements.
LoopNest reduction_loop_nest(const ir::Pointwise& call);

/// Makes the kernel's axes its loops, from the outermost to the innermost. Each operand in memory then has them all,
/// with a size of 1 where it stands still.
void adopt_loops(ir::Pointwise& call, const LoopNest& loops);

/// The positions of the operands in the loops of a gather or a scatter.
enum IndexedOperand : std::uint8_t { kIndexedValues, kIndexedIndex, kIndexedTable };

/// For a gather or a scatter: loops over the values, in which the table stands still along the indexed axis.
LoopNest indexed_loop_nest(const View& table, int axis, const View& index, const View& values);

}  // namespace spool
