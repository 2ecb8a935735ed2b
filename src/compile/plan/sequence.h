#pragma once

#include <deque>
#include <span>
#include <vector>

#include "src/compile/graph/graph.h"
#include "src/runtime/pack_cache.h"

namespace spool::graph {

/// The memory and the scalars that one run works on.
struct Bindings {
  struct Scalar {
    std::optional<Number> literal;
    std::byte* element = nullptr;  ///< In place of the literal: an f64 or an i64 on the device.
    DType dtype = DType::f32;
  };

  std::vector<std::byte*> addresses;             ///< By buffer: where its offset 0 is.
  std::vector<PackCache*> packs;                 ///< By buffer, for those that own the packed copies of their weights.
  std::vector<Scalar> scalars;                   ///< By literal slot.
  std::vector<std::span<std::byte>> workspaces;  ///< By instruction.
};

/// Consecutive instructions, ready to run for one thread: their kernels at real addresses, each prepared at its first
/// run.
class Sequence {
 public:
  /// The first of `instructions` has the position `first`.
  Sequence(std::span<const Instruction> instructions, int first);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  void bind(const Bindings& bindings);

  /// Runs them all. Each adds one to `done`, for a caller that catches an error.
  void run(int& done);

  /// Runs one, and returns whether its workspace was enough.
  bool run_one(int index);

  int size() const { return static_cast<int>(steps_.size()); }
  const ir::Kernel& kernel(int index) const { return steps_[index].kernel; }
  std::span<std::byte> workspace(int index) const { return steps_[index].workspace; }

  /// What a kernel asked for when it last ran.
  std::size_t needed_bytes(int index) const { return steps_[index].needed_bytes; }

 private:
  struct Step {
    ir::Kernel kernel;
    Backend* backend;
    Executable executable = nullptr;
    std::span<std::byte> workspace = {};
    std::size_t needed_bytes = 0;
    PackCache* last_use_of = nullptr;
  };

  /// An operand of one of the kernels, and the buffer or the literal slot that it stands for.
  struct Patch {
    View* operand;
    int source;
    int64_t offset = 0;
  };

  std::span<const Instruction> instructions_;
  int first_;
  std::vector<Step> steps_;
  std::vector<Patch> addresses_;
  std::vector<Patch> scalars_;
  std::vector<Patch> packs_;
  std::deque<PackCache> group_packs_;
};

}  // namespace spool::graph
