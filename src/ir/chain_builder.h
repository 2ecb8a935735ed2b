#pragma once

#include <optional>
#include <vector>

#include "src/ir/kernel.h"

namespace spool::ir {

/// Gathers kernels into one `Chain`, as far as that is right. Their addresses may be real or virtual.
class ChainBuilder {
 public:
  /// The chain gets the shape and the rows of this reduction, which is not yet a stage of it.
  explicit ChainBuilder(const Reduction& like);

  /// Makes the kernel the next stage, if it can be one.
  bool add(const Kernel& kernel);

  Chain finish() { return std::move(chain_); }

 private:
  std::optional<Chain::Stage> as_stage(const Kernel& kernel) const;
  bool suits_the_loops(const Chain::Stage& stage) const;
  bool assign_phase(Chain::Stage& stage) const;

  Shape shape_;
  Shape row_shape_;  ///< The same with 1 along the reduced axes.
  DType arithmetic_;
  Chain chain_;
};

}  // namespace spool::ir
