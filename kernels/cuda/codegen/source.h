#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernels/cuda/codegen/launch.h"
#include "src/ir/loop_nest.h"

// Pieces of kernel source and of arguments that several plans share.

namespace spool::cuda {

/// The C++ type that stores a dtype in a kernel.
std::string_view stored_type(DType dtype);

/// The type for positions: 32 bits where they are enough, since 64-bit division is slow.
inline std::string_view index_type(bool wide) { return wide ? "long long" : "unsigned"; }

/// Whether an iteration or an offset may pass 31 bits.
bool needs_wide_index(const LoopNest& loops);

/// A whole kernel: the header under device/, the definitions, and an entry point that passes its arguments to
/// `function`.
std::string kernel_source(std::string_view header, std::string_view definitions, std::string_view argument_type,
                          std::string_view function);

NumberBits number_bits(Number number, DType arithmetic);

/// 0, 1, ... for every loop, and at least one.
std::vector<int> natural_order(const LoopNest& loops);

/// Loops in two groups, each in its natural order.
struct SplitLoops {
  std::vector<int> order;  ///< The leading group, then the rest.
  int leading_rank = 0;
  int64_t leading_count = 1;  ///< Of iterations, as is the next.
  int64_t rest_count = 1;
};

SplitLoops split_loops(const LoopNest& loops, const std::function<bool(int)>& is_leading);

}  // namespace spool::cuda
