#include <algorithm>
#include <iterator>

#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

/// A copy that moves lives longer, so a loop that streams data through a GPU must stay as it is.
constexpr int64_t kMostMovedBytes = int64_t{256} << 20;

/// Moves the host's work and the transfers ahead of the kernels that are captured, where their operands allow it. In a
/// reversed list the same dependencies hold, so this also serves to move them behind.
void move_ahead(Graph& graph) {
  std::vector<Instruction> ahead;
  std::vector<Instruction> staying;
  std::vector<bool> is_used(graph.buffers.size());
  std::vector<bool> is_written(graph.buffers.size());
  int64_t moved_bytes = 0;
  bool is_blocked = false;
  for (Instruction& instruction : graph.instructions) {
    // A collective, what may throw, and what an error must not find done or undone, keeps its place.
    is_blocked |= (instruction.may_throw() || instruction.kernel.is<ir::Collective>()) && !staying.empty();
    bool can_pass = !is_blocked;
    int64_t bytes = 0;
    instruction.for_each_view([&](const View& view, bool written) {
      can_pass = can_pass && !(written ? is_used : is_written)[buffer_of(view)] &&
                 !(written && graph.info(view).role == BufferInfo::Role::outside);
      if (written) bytes += span_bytes(view);
    });
    if (!instruction.is_captured() && (staying.empty() || (can_pass && moved_bytes + bytes <= kMostMovedBytes))) {
      if (!staying.empty()) moved_bytes += bytes;
      ahead.push_back(std::move(instruction));
      continue;
    }
    instruction.for_each_view([&](const View& view, bool written) {
      is_used[buffer_of(view)] = true;
      if (written) is_written[buffer_of(view)] = true;
    });
    staying.push_back(std::move(instruction));
  }
  std::ranges::move(staying, std::back_inserter(ahead));
  graph.instructions = std::move(ahead);
}

}  // namespace

void group_transfers(Graph& graph) {
  const auto captured = std::ranges::count_if(graph.instructions, &Instruction::is_captured);
  if (captured == 0 || captured == std::ssize(graph.instructions)) return;
  for (int end = 0; end < 2; ++end) {
    move_ahead(graph);
    std::ranges::reverse(graph.instructions);
  }
}

}  // namespace spool::graph
