#pragma once

#include <string_view>

#include "spool/tensor.h"

// Recorded writes to memory that several tensors share. The write becomes part of the history of the base, and each
// view takes its own from that when it is next used.

namespace spool {

/// Throws in the name of `op` if the tape does not know the tensor that owns the memory.
void require_recordable_write(std::string_view op, const Tensor& target);

/// Records that `values` have been copied into `target`.
void record_write(const Tensor& target, const Tensor& values);

/// Makes the history of a tensor's views stale, after it has been given a new one.
void count_recorded_write(const Tensor& base);

}  // namespace spool
