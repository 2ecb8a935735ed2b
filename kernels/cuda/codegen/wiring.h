#pragma once

#include "kernels/cuda/codegen/source.h"
#include "kernels/cuda/codegen/variant.h"

namespace spool::cuda {

/// Works out the variant and the arguments for one or several programs over the same loops. The stages are added, the
/// loops are set, `vectorize` and `take_turns` are called, and `launch` gives the result. The stages must live until
/// then, and their programs for as long as the launch.
class Wiring {
 public:
  explicit Wiring(DType arithmetic) : variant{{arithmetic}} {}

  /// A stage reads directly what an earlier one has loaded or computed.
  void add(const ir::Pointwise& call, const ir::Chain::Place& place = {});
  void add(const ir::Reduction& call, const ir::Chain::Place& place = {});

  /// Makes as few loops as can be, in the order in which one of the stages' operands lies in memory.
  void merge_loops(const Shape& shape, const View& leader);

  /// Whether one of the stages' operands moves along a loop.
  bool moves_along(const View& operand, int loop) const;

  /// Chooses the width, and makes the innermost loop step by it.
  void vectorize(int most_width);

  /// Chooses how many turns a thread fetches for at once, if its turns lie along these loops.
  void take_turns(std::span<const int> turning_loops);

  /// With a LoopArguments of the loops in this order. The caller appends the tail, and sets the grid.
  KernelLaunch launch(const Frame& frame, std::span<const int> order) const;

  Variant variant;
  LoopNest loops;  ///< Unless `merge_loops` makes them, they have a column for each operand of the only stage.

 private:
  struct Source {
    const View* view;  ///< Null for a reduction's scale.
    int64_t word;      ///< The address or the literal.
    int column;        ///< Of the loops.
  };

  int add_operand(Variant::Operand::Role role, const View& view);
  const Source* find(const View& view, std::size_t end) const;
  int64_t stride(const Source& source, int loop) const {
    return source.view != nullptr ? loops.strides[loop][source.column] : 0;
  }

  SmallVector<Source> sources_;
};

}  // namespace spool::cuda
