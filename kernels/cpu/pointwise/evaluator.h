#pragma once

#include <array>
#include <memory>
#include <span>

#include "kernels/cpu/pointwise/tile_kernels.h"
#include "kernels/cpu/threads.h"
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

  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// Goes on with a kernel that differs only in its addresses and literals, after any other evaluator has been used.
  void rebind(const ir::Pointwise& call);

  /// Runs the program, and writes its stored outputs. The others are left for `result`.
  void run(const Tiling::Tile& tile);

  /// An output of the tile last computed, with a column stride of 1.
  Plane result(int output);

 private:
  /// One loop over the tile. From one tile to the next of that size, only the addresses of operands change.
  struct Loop {
    Loop() {}  // NOLINT(modernize-use-equals-default): a defaulted one would have it cleared.

    TileKernels::Apply apply;  ///< Null for a move, which has one argument.
    TileKernels::Move move;
    std::array<Plane, 4> planes;  ///< The arguments, and in the last place the result.
    Extent extent;
  };

  /// An address that follows an operand.
  struct Patch {
    std::byte** address;
    int operand;
  };

  /// Where a value of the current tile is.
  struct Place {
    Plane plane;
    int operand;  ///< -1 for a slot.
    bool is_widened;
  };

  /// What one loop computes: a step, or two.
  struct Work {
    TileKernels::Apply apply;
    std::array<std::uint8_t, 3> arguments;
    int arity;
    int step;  ///< Whose value is its result.
  };

  /// An operand whose tiles follow each other in memory. The next one is fetched a share before each loop, or memory
  /// would stand idle during all loops but one.
  struct Stream {
    int operand;
    int64_t bytes;  ///< Of a tile.
    int64_t share;
    int64_t span;  ///< Of all the operand.
  };

  void plan_streams();
  void plan_loops(Extent extent);
  void plan_load(int input);
  void join_next_step(Work& work) const;
  void plan_work(const Work& work, int direct_output);
  Loop& add_loop(std::span<const Place* const> arguments, const Place& result, Extent extent);
  Place operand_place(int operand) const;
  Place slot_place(int step, int64_t columns) const;
  void set_number(int step, Number number);
  bool can_write_directly(int output) const;
  bool is_overwritten(int input) const;

  std::uint64_t operand_digest() const;

  const ir::Pointwise* call_ = nullptr;
  const Program& program_;
  const LoopNest& loops_;
  const TileKernels& kernels_;
  int input_count_;
  int stored_outputs_;
  std::byte* slots_ = nullptr;

  // Where rows are short, as with few channels, a step takes this many of them as one. An input that is the same in
  // every row is then repeated that often in its slot.
  int64_t joined_rows_;

  Extent extent_{0, 0};               ///< For which the loops are planned.
  std::uint64_t operand_digest_ = 0;  ///< And for which literals, and outputs in the place of inputs.
  int widening_count_ = 0;            ///< The first loops repeat an input's row, and run only when that is another one.
  SmallVector<Loop> planned_;
  SmallVector<Patch> patches_;
  SmallVector<Stream> streams_;
  SmallVector<Place> places_;                                ///< By step.
  std::array<std::byte*, Program::kMaxOperands> addresses_;  ///< Of the current tile.
  std::array<const std::byte*, Program::kMaxOperands> widened_from_;
};

/// The tiles of a kernel that runs on one thread, with an evaluator that is kept from run to run.
class KeptTiles {
 public:
  KeptTiles() = default;
  KeptTiles(const KeptTiles& /*other*/) {}
  KeptTiles& operator=(const KeptTiles&) = delete;

  /// Evaluates each tile, and then calls `use(evaluator, tile)`.
  template <class Use>
  void run(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs, Use use) {
    kept_ ? kept_->evaluator.rebind(call) : void(kept_ = std::make_unique<Kept>(call, loops, stored_outputs));
    const FlushSubnormals flush;
    for (int64_t index = 0; index < kept_->count; ++index) {
      const Tiling::Tile tile = kept_->tiling[index];
      kept_->evaluator.run(tile);
      use(kept_->evaluator, tile);
    }
  }

 private:
  struct Kept {
    Kept(const ir::Pointwise& call, const LoopNest& loops, int stored_outputs)
        : tiling(call, loops, stored_outputs), evaluator(call, loops, stored_outputs) {}

    Tiling tiling;
    Evaluator evaluator;
    int64_t count = tiling.count();
  };

  std::unique_ptr<Kept> kept_;  ///< It refers to the loops, so a copy starts without.
};

}  // namespace spool::cpu
