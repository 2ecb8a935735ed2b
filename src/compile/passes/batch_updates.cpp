#include <map>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

/// A larger update keeps a device busy by itself, and does better while its gradient is still in cache.
constexpr int64_t kMostElements = 1 << 14;

/// An update can wait until the end if nothing after it uses what it writes, or writes what it reads.
bool can_wait(const Rewriter& list, int position) {
  return list.at(position).all_views([&](const View& view, bool written) {
    return written ? !list.is_used(view, position + 1, list.size()) : !list.is_written(view, position + 1, list.size());
  });
}

}  // namespace

void batch_updates(Graph& graph) {
  Rewriter list(graph);
  std::map<std::string, std::vector<int>> groups;
  for (int position = list.size() - 1; position >= 0 && !list.at(position).may_throw(); --position) {
    const Instruction& each = list.at(position);
    const auto* call = list.match<ir::Pointwise>(position);
    if (call != nullptr && each.traits().has_costly_launches && call->shape.numel() <= kMostElements &&
        can_wait(list, position))
      groups[CacheKey(call->program->digest, call->arithmetic, each.device.kind(), each.device.index()).bytes()]
          .push_back(position);
  }

  Instructions batches;
  for (const auto& [key, group] : groups) {
    if (group.size() < 2) continue;
    ir::PointwiseBatch batch;
    for (const int position : group) {
      batch.parts.push_back(*list.match<ir::Pointwise>(position));
      list.remove(position);
    }
    batches.push_back(list.at(group[0]).with(std::move(batch)));
    batches.back().name += fmt::format(" x{}", group.size());
  }
  list.commit();
  graph.instructions.insert(graph.instructions.end(), batches.begin(), batches.end());
}

}  // namespace spool::graph
