#pragma once

#include <cstdint>
#include <vector>

#include "src/ir/kernels/layers.h"
#include "src/ir/kernels/programs.h"

// Several kernels that a GPU does better to launch as one. Each means what its parts would do one after the other, and
// all their operands have memory.

namespace spool::ir {

/// Reductions over the same axes of one shape, with the programs between them: a norm, a softmax, or their gradients. A
/// *row* is what goes into one result. `ChainBuilder` makes these.
struct Chain {
  /// Where a stage stands in its chain.
  struct Place {
    /// Phase 2n is the nth sweep over the elements. In phase 2n + 1, the results of that sweep are there.
    std::uint8_t phase = 0;

    bool is_per_row = false;  ///< Its shape is that of the results.

    /// It sums (x - c)² before c is there, so it has to keep the mean of x and the squares about that.
    bool precedes_center = false;

    std::uint32_t private_outputs = 0;  ///< A bit for each output that nothing after the chain reads.
  };

  /// Without results, it is a pointwise kernel. Its operands have the chain's rank, and a size of 1 where they repeat.
  struct Stage : Reduction {
    Place place = {};

    bool reduces() const { return !results().empty(); }
  };

  /// Any two operands of different stages are the same, or do not overlap, or are only read.
  std::vector<Stage> stages;

  void list(Fields& fields) {
    for (Stage& stage : stages) stage.list(fields);
  }
};

/// A max pooling of the one output of a program, which nothing else reads.
struct PooledProgram {
  Pointwise program;
  Pooling pooling;

  void list(Fields& fields) {
    program.list(fields);
    pooling.list(fields);
  }
};

}  // namespace spool::ir
