#pragma once

#include <cstdint>
#include <vector>

#include "src/ir/fields.h"

namespace spool::ir {

class Kernel;

/// Kernels that can run one after the other on each block of rows, so that a block stays in cache between them. This is
/// how a norm or a softmax becomes one pass over memory, and how a matmul or a convolution gets an epilogue.
///
/// The first axis of each stage is a whole multiple of `count`, and a row is an equal part of that axis. No stage reads
/// what another one writes for another row. A reduction across the rows is allowed, and no stage reads its result.
struct Rows {
  /// An operand that only the stages use, so that it needs memory for just a block. Its view has no address.
  struct Local {
    int stage;
    int operand;     ///< In the order of the stage's list.
    int buffer;      ///< An index of `local_row_bytes`.
    int64_t offset;  ///< In bytes.
  };

  int64_t count;
  int64_t row_bytes;  ///< What all the stages touch for one row.
  std::vector<Kernel> stages;
  std::vector<int64_t> local_row_bytes;
  std::vector<Local> locals;

  void list(Fields& fields);
};

}  // namespace spool::ir
