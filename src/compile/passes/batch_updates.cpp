#include <iterator>
#include <map>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

/// Sorts instructions by their programs, and makes one kernel of each group.
class Batches {
 public:
  explicit Batches(Rewriter& list) : list_(list) {}

  /// Takes a pointwise instruction, unless that is not worth the memory that its temporaries then hold for longer.
  void offer(int position) {
    constexpr int64_t kMostElements = 1 << 22;  // More keep a GPU busy for many times as long as a launch takes.
    constexpr int64_t kAlwaysSpare = 64 << 10;
    const Instruction& each = list_.at(position);
    const ir::Pointwise& call = *each.kernel.program();
    int64_t bytes = 0;
    each.for_each_view(
        [&](const View& view, bool) { bytes += list_.graph().is_temporary(view) ? span_bytes(view) : 0; });
    if (call.shape.numel() > kMostElements || (bytes > kAlwaysSpare && bytes > spare_bytes_)) return;
    spare_bytes_ -= bytes;
    groups_[CacheKey(call.program->digest, call.arithmetic, each.device.kind(), each.device.index()).bytes()].push_back(
        position);
  }

  /// Removes their parts from the list.
  Instructions finish() {
    Instructions batches;
    for (const auto& [key, group] : groups_) {
      if (group.size() < 2) continue;
      ir::PointwiseBatch batch;
      for (const int position : group) {
        batch.parts.push_back(*list_.match<ir::Pointwise>(position));
        list_.remove(position);
      }
      batches.push_back(list_.at(group[0]).with(std::move(batch)));
      batches.back().name += fmt::format(" x{}", group.size());
    }
    return batches;
  }

 private:
  Rewriter& list_;
  std::map<std::string, std::vector<int>> groups_;
  int64_t spare_bytes_ = int64_t{128} << 20;
};

bool is_launch_of_a_program(const Rewriter& list, int position) {
  return list.match<ir::Pointwise>(position) != nullptr && list.at(position).traits().has_costly_launches;
}

/// An update can wait until the end if nothing after it uses what it writes, or writes what it reads.
bool can_wait(const Rewriter& list, int position) {
  return list.at(position).all_views([&](const View& view, bool written) {
    return written ? !list.is_used(view, position + 1, list.size()) : !list.is_written(view, position + 1, list.size());
  });
}

/// Whether it only converts a weight, which is still as it was at the start.
bool can_lead(const Rewriter& list, int position) {
  const ir::Pointwise& call = *list.at(position).kernel.program();
  if (call.program->digest != Program::identity().digest || list.at(position).is_recomputed) return false;
  const View& source = call.operands[0];
  const View& copy = call.operands[1];
  return source.present() && list.graph().info(source).is_weight && list.version(source, position) == 0 &&
         list.graph().is_temporary(copy) && list.is_single_result(copy);
}

}  // namespace

void batch_updates(Graph& graph) {
  Rewriter list(graph);
  Batches updates(list);
  for (int position = list.size() - 1; position >= 0 && !list.at(position).may_throw(); --position) {
    if (is_launch_of_a_program(list, position) && can_wait(list, position)) updates.offer(position);
  }
  Instructions last = updates.finish();
  Batches casts(list);
  for (int position = 0; position < list.size(); ++position) {
    if (is_launch_of_a_program(list, position) && can_lead(list, position)) casts.offer(position);
  }
  const Instructions first = casts.finish();
  list.commit();
  graph.instructions.insert(graph.instructions.begin(), first.begin(), first.end());
  std::ranges::move(last, std::back_inserter(graph.instructions));
}

}  // namespace spool::graph
