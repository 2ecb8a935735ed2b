#pragma once

#include "kernels/cuda/codegen/source.h"

// Turns a pointwise program into a kernel's source. That depends on dtypes, the number of loops and how each operand is
// accessed; sizes, strides and literals are arguments.

namespace spool::cuda {

enum class Access : std::uint8_t { literal, scalar, vector };

/// All that the source depends on, apart from the program.
struct Variant {
  DType arithmetic;
  std::uint8_t width = 1;
  std::uint8_t rank = 1;
  std::uint8_t wide_index = 0;
  std::uint8_t kept_rank = 0;  // For reductions, as are the next two.
  std::uint8_t along_rows = 0;
  Formula fold = Formula::add;
  std::uint8_t stored = 0;  ///< How many outputs are written for each element.
  std::uint8_t batched = 0;
  std::array<DType, Program::kMaxOperands> dtypes = {};
  std::array<Access, Program::kMaxOperands> access = {};
};

/// Chooses the variant, and makes the innermost loop step by its width.
Variant vectorize(const ir::Pointwise& call, LoopNest& loops, int most_width);

/// The code around a program: a function template in a header under device/, and the end of its arguments.
struct Frame {
  std::string_view header;
  std::string function;
  std::string_view tail;
};

std::string program_source(const Program& program, const Variant& variant, const Frame& frame);

}  // namespace spool::cuda
