#pragma once

#include <string>
#include <string_view>

#include "src/ir/cache_key.h"
#include "src/ir/kernels/chain.h"

namespace spool::cuda {

/// All that the source of a generated kernel depends on, apart from its frame. Sizes, strides and literals are
/// arguments. It refers to programs that must outlive it.
struct Variant {
  struct Loops {
    DType arithmetic;
    std::uint8_t width = 1;
    std::uint8_t turns = 1;
    std::uint8_t rank = 1;
    bool wide_index = false;
    std::uint8_t kept_rank = 0;  // For reductions, as are the next two.
    bool along_rows = false;
    bool holds_row = false;
  };

  struct Operand {
    enum class Role : std::uint8_t { literal, input, output, unstored_output };

    Role role;
    DType dtype;
    bool is_vector = false;
    bool moves = true;       ///< From one of a thread's turns to the next.
    bool is_reread = false;  ///< A later stage reads this output.
  };

  struct Stage {
    /// Its operands' numbers: the inputs, the outputs and, if it reduces, the scale.
    std::array<std::uint8_t, Program::kMaxOperands + 1> operands = {};
    std::uint8_t stored_outputs = 0;
    Reducer reducer = Reducer::sum;
    std::uint8_t phase = 0;
    bool is_per_row = false;
    bool precedes_center = false;
  };

  Loops loops;
  SmallVector<Operand> operands = {};
  SmallVector<Stage> stages = {};
  SmallVector<const Program*> programs = {};  ///< Of the stages.

  /// The phase of its last sweep.
  int last_sweep() const;
  int lanes_of(const Operand& operand) const { return operand.is_vector ? loops.width : 1; }
  void add_to(CacheKey& key) const;
};

/// The code around a program: a function template in a header under device/, and the end of its arguments.
struct Frame {
  std::string_view header;
  std::string function;
  std::string_view tail;
  int batch_bytes = 0;  ///< If it takes a Batch of arguments.
};

/// See device/cursor.cuh.
std::string program_source(const Variant& variant, const Frame& frame);

}  // namespace spool::cuda
