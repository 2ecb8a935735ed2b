#pragma once

#include <array>
#include <bitset>

#include "kernels/cpu/pointwise/tile_kernels.h"
#include "src/ir/loop_nest.h"

namespace spool::cpu {

/// Cuts the two innermost loops into tiles.
class Tiling {
 public:
  struct Tile {
    Extent extent;
    LoopNest::PerOperand offsets;
  };

  Tiling(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs);

  int64_t count() const { return across_ * down_ * loops_.count(2); }
  int64_t elements_per_tile() const { return full_.rows * full_.columns; }
  Tile operator[](int64_t index) const;

 private:
  const LoopNest& loops_;
  Extent full_{};
  int64_t across_;
  int64_t down_;
};

/// Runs a program on one tile at a time: each step is one SIMD loop over the tile, and the values between steps stay
/// in the first-level cache. Operands that are in the arithmetic type and unit-strided are used where they lie.
class Evaluator {
 public:
  /// The first `stored_outputs` are written to their operands.
  Evaluator(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs);

  /// Runs the program, and writes its stored outputs. The others are left for `result`.
  void run(const Tiling::Tile& tile);

  /// An output of the tile last computed, with a column stride of 1.
  Plane result(int output, Extent extent);

 private:
  Plane operand_plane(int operand, const Tiling::Tile& tile) const;
  Plane slot_plane(int step, Extent extent);
  void set_number(int step, Number number);
  void load(int input, const Tiling::Tile& tile);
  bool can_write_directly(int output) const;
  bool is_overwritten(int input) const;
  void widen(int input, const Plane& row);
  void run_steps(const Tiling::Tile& tile);

  const ir::Pointwise& call_;
  const Program& program_;
  const LoopNest& loops_;
  const TileKernels& kernels_;
  int input_count_;
  int stored_outputs_;
  std::array<signed char, Program::kMaxSteps> direct_output_;  ///< The operand that a step computes straight into.
  std::array<Plane, Program::kMaxSteps> planes_;               ///< Where each value of the current tile is.
  std::byte* slots_;

  // Where rows are short, as with few channels, a step takes `joined_rows_` of them as one. An input that is the same
  // in every row is then repeated that often in its slot.
  int64_t joined_rows_;
  std::bitset<Program::kMaxSteps> is_widened_;
  std::array<const std::byte*, Program::kMaxOperands> widened_from_;  ///< By input: the row that its slot holds.
};

}  // namespace spool::cpu
