#include <algorithm>
#include <optional>

#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"

// Instructions are taken in order. Each tries to join the pointwise programs that wrote its inputs: either the writer
// moves down to it, or it moves up to the writer, whichever crosses no instruction that depends on the one moved.

namespace spool::graph {
namespace {

/// Whether running both on each element in turn is the same as running one after the other.
bool can_interleave(const Instruction& first, const Instruction& second) {
  const ir::Pointwise& call = *first.kernel.program();
  const int stored = stored_outputs(second.kernel);
  bool safe = true;
  first.for_each_view([&](const View& a, bool a_written) {
    int output = 0;
    second.for_each_view([&](const View& b, bool b_written) {
      const bool is_total = b_written && output++ >= stored;
      if ((!a_written && !b_written) || !may_overlap(a, b)) return;
      const bool forwards = a_written && !b_written;
      safe = safe && !is_total && is_same(a, b) && a.shape == call.shape &&
             (!forwards || ProgramEditor::can_forward(a.dtype, call.arithmetic));
    });
  });
  return safe;
}

/// The same work with the shape and strides of `like`, if the instruction goes through all its tensors in memory order
/// and `like` is dense. That carries a chain across a reshape or a transposition.
std::optional<Instruction> recast(Instruction instruction, const View& like) {
  ir::Pointwise& call = *instruction.kernel.as<ir::Pointwise>();
  const View pattern = call.outputs()[0];
  const auto is_dense = [](const View& view) {
    return span_bytes(view) == static_cast<int64_t>(view.dense_bytes()) && !repeats_elements(view.shape, view.strides);
  };
  if (like.shape.numel() != pattern.shape.numel() || !is_dense(pattern) || !is_dense(like)) {
    return std::nullopt;
  }
  for (View& view : call.operands) {
    if (view.literal) continue;
    if (view.shape == pattern.shape && same_addresses(view.shape, view.strides, pattern.strides)) {
      view = {view.data, view.dtype, like.shape, like.strides};
    } else if (span_bytes(view) == size_of(view.dtype)) {
      view = {view.data, view.dtype};
    } else {
      return std::nullopt;
    }
  }
  call.shape = like.shape;
  return instruction;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), list_(graph.instructions), states_(graph.buffers.size()), is_gone_(list_.size()) {
    for (const Instruction& instruction : list_) count_reads(instruction, +1);
  }

  void run() {
    for (int position = 0; position < std::ssize(list_); ++position) {
      int now_at = position;
      if (list_[position].may_throw()) last_throw_ = position;
      while (now_at == position && list_[position].kernel.program() != nullptr && last_throw_ != position) {
        const std::optional<int> joined = join_a_writer(position);
        if (!joined) break;
        now_at = *joined;
      }
      note_uses(now_at);
    }
    std::erase_if(list_, [&](const Instruction& each) { return is_gone_[&each - list_.data()]; });
  }

 private:
  struct State {
    int reads = 0;  ///< In the whole graph. The other two cover the instructions before the current one.
    int last_write = -1;
    int last_use = -1;
  };

  State& state(const View& view) { return states_[buffer_of(view)]; }

  void count_reads(const Instruction& instruction, int change) {
    instruction.for_each_view([&](const View& view, bool written) { state(view).reads += written ? 0 : change; });
  }

  void note_uses(int position) {
    list_[position].for_each_view([&](const View& view, bool written) {
      state(view).last_use = std::max(state(view).last_use, position);
      if (written) state(view).last_write = std::max(state(view).last_write, position);
    });
  }

  /// Whether nothing after `position` has written what the instruction reads, or used what it writes.
  bool is_free_since(const Instruction& instruction, int position) {
    bool free = true;
    instruction.for_each_view([&](const View& view, bool written) {
      free = free && (written ? state(view).last_use : state(view).last_write) <= position;
    });
    return free;
  }

  /// Whether moving a writer down would keep much more memory alive than its results take, as the terms of a long sum
  /// would.
  bool would_hoard(int writer, int destination) {
    constexpr int64_t kAlwaysSpare = 1 << 20;
    if (std::find(is_gone_.begin() + writer + 1, is_gone_.begin() + destination, false) ==
        is_gone_.begin() + destination)
      return false;
    int64_t excess = 0;
    list_[writer].for_each_view([&](const View& view, bool written) {
      if (written) excess -= 2 * span_bytes(view);
      if (!written && graph_.is_temporary(view) && state(view).reads == 1) excess += span_bytes(view);
    });
    return excess > kAlwaysSpare;
  }

  /// Returns where the joined instruction is.
  std::optional<int> join_a_writer(int position) {
    SmallVector<int> writers;
    list_[position].for_each_view([&](const View& view, bool) { writers.push_back(state(view).last_write); });
    std::ranges::sort(writers, std::greater());
    // Moving a writer down leaves the way open for the others, so that is tried for all of them first.
    for (const bool down : {true, false}) {
      for (const int writer : writers) {
        if (writer < 0 || is_gone_[writer] || !list_[writer].kernel.is<ir::Pointwise>()) continue;
        const Instruction& moved = list_[down ? writer : position];
        if (list_[writer].may_throw() || (writer < last_throw_ && graph_.has_lasting_effect(moved))) continue;
        if (!is_free_since(moved, writer) || (down && would_hoard(writer, position))) continue;
        if (try_join(writer, position, down ? position : writer)) return down ? position : writer;
      }
    }
    return std::nullopt;
  }

  bool try_join(int writer, int reader, int destination) {
    const Instruction& first = list_[writer];
    const Instruction& second = list_[reader];
    const ir::Pointwise& later = *second.kernel.program();
    if (first.device != second.device || first.kernel.program()->arithmetic != later.arithmetic ||
        first.kernel.program()->shape.numel() != later.shape.numel()) {
      return false;
    }
    std::optional<Instruction> result = joined(first, second);
    for (const View& input : later.inputs()) {
      if (result || !input.present() || state(input).last_write != writer || input.shape != later.shape) continue;
      if (const std::optional<Instruction> adapted = recast(first, input)) result = joined(*adapted, second);
    }
    if (!result) return false;
    for (const int old : {writer, reader}) {
      count_reads(list_[old], -1);
      is_gone_[old] = old != destination;
    }
    count_reads(*result, +1);
    list_[destination] = std::move(*result);
    return true;
  }

  std::optional<Instruction> joined(const Instruction& first, const Instruction& second) {
    if (first.kernel.program()->shape != second.kernel.program()->shape || !can_interleave(first, second))
      return std::nullopt;
    ProgramEditor editor(second);
    editor.append(first);
    editor.append(second);
    // A temporary whose only readers are these two need not be stored.
    const auto is_read_elsewhere = [&](const View& output) {
      const auto reads_in = [&](const Instruction& instruction) {
        return std::ranges::count_if(instruction.kernel.program()->inputs(),
                                     [&](const View& input) { return is_same(input, output); });
      };
      return !graph_.is_temporary(output) || state(output).reads > reads_in(first) + reads_in(second);
    };
    if (!first.checks_data && !second.checks_data) editor.keep_outputs(is_read_elsewhere);
    Instruction result = editor.finish();
    if (result.kernel.program()->outputs().empty() || !result.kernel.program()->program->can_run()) return std::nullopt;
    return result;
  }

  Graph& graph_;
  std::vector<Instruction>& list_;
  std::vector<State> states_;
  std::vector<bool> is_gone_;
  int last_throw_ = -1;  ///< The position of the latest instruction that may throw.
};

}  // namespace

void fuse_programs(Graph& graph) { Fuser(graph).run(); }

}  // namespace spool::graph
