#include <algorithm>
#include <map>
#include <unordered_map>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// Passes for weights that serve many matmuls: in a loop, or from run to run.

namespace spool::graph {
namespace {

using Positions = std::vector<int>;

constexpr std::size_t kFewestMatmuls = 3;
constexpr int64_t kMostRows = 128;  // With more, a matmul is efficient by itself.
constexpr std::size_t kMostStackedBytes = std::size_t{16} << 20;

const ir::Matmul& matmul_at(const Rewriter& list, int position) { return *list.at(position).kernel.as<ir::Matmul>(); }

/// The small matmuls that have the same number of rows, and the same values as their weight and bias.
std::vector<Positions> matmuls_by_weight(const Rewriter& list) {
  std::map<std::string, Positions> groups;
  for (int position = 0; position < list.size(); ++position) {
    const auto* matmul = list.match<ir::Matmul>(position);
    if (matmul == nullptr || matmul->out.shape.size() != 2 || matmul->out.shape[0] > kMostRows) continue;
    const auto& [a, b, bias, out] = *matmul;
    const CacheKey key(out.shape[0], b, b.data, list.version(b, position), bias, bias.data,
                       list.version(bias, position));
    groups[key.bytes()].push_back(position);
  }
  std::vector<Positions> found;
  for (auto& [key, group] : groups) {
    if (group.size() >= kFewestMatmuls) found.push_back(std::move(group));
  }
  return found;
}

/// Whether a result is all of a temporary, so that it can become a part of a larger one.
bool can_relocate(const Rewriter& list, int position, std::size_t count) {
  const View& out = matmul_at(list, position).out;
  const Uses& uses = list[out];
  return list.graph().is_temporary(out) && uses.first_write() == position && uses.begin == 0 &&
         uses.end == static_cast<int64_t>(out.dense_bytes()) && out.dense_bytes() * count <= kMostStackedBytes;
}

/// a1 · W; a2 · W; ...   becomes   [a1; a2; ...] · W, in place of the first or the last. Returns whether it has.
bool stack(Rewriter& list, const Positions& group) {
  const auto all = [&](auto holds) { return std::ranges::all_of(group, holds); };
  const bool moves_up = all([&](int each) { return !list.is_written(matmul_at(list, each).a, group.front(), each); });
  const bool moves_down =
      all([&](int each) { return !list.is_used(matmul_at(list, each).out, each + 1, group.back() + 1); });
  if (!(moves_up || moves_down) || !all([&](int each) { return can_relocate(list, each, group.size()); })) return false;

  const int target = moves_up ? group.front() : group.back();
  ir::Matmul whole = matmul_at(list, target);
  const int64_t rows = whole.out.shape[0];
  for (View* view : {&whole.a, &whole.out})
    *view = list.temporary(target, view->dtype, {rows * std::ssize(group), view->shape[1]});

  std::unordered_map<int, std::byte*> relocated;
  for (int64_t row = 0; const int position : group) {
    const ir::Matmul& part = matmul_at(list, position);
    relocated[buffer_of(part.out)] = whole.out.narrow(0, row, rows).data;
    list.remove(position);
    list.emit(moves_up ? target : position, ir::Pointwise::copy(part.a, whole.a.narrow(0, row, rows)));
    row += rows;
  }
  list.emit(target, whole);
  list.commit();

  for (Instruction& each : list.graph().instructions) {
    each.kernel.for_each_operand([&](View& view, ir::Access /*access*/) {
      const auto found = view.present() ? relocated.find(buffer_of(view)) : relocated.end();
      if (found != relocated.end()) view.data = found->second + offset_of(view);
    });
  }
  return true;
}

}  // namespace

void stack_independent_matmuls(Graph& graph) {
  // Each round goes through the whole graph, so their number is limited.
  constexpr int kMostRounds = 64;
  for (int round = 0; round < kMostRounds; ++round) {
    Rewriter list(graph);
    if (std::ranges::none_of(matmuls_by_weight(list), [&](const Positions& group) { return stack(list, group); }))
      return;
  }
}

void keep_packed_weights(Graph& graph) {
  const DefUse uses(graph);
  for (Instruction& each : graph.instructions) {
    const View* weight = each.kernel.weight();
    if (weight != nullptr && uses.is_constant(*weight) && each.traits().packs_weights)
      each.packing.owner = Packing::Owner::buffer;
  }
}

void share_packed_weights(Graph& graph) {
  for (int number = 0; const Positions& group : matmuls_by_weight(Rewriter(graph))) {
    const Instruction& first = graph.instructions[group.front()];
    if (first.packing.owner != Packing::Owner::nobody || !first.traits().packs_weights) continue;
    for (const int position : group)
      graph.instructions[position].packing = {Packing::Owner::group, position == group.back(), number};
    ++number;
  }
}

}  // namespace spool::graph
