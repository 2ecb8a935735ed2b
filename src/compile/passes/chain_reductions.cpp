#include <algorithm>
#include <unordered_set>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passed.h"
#include "src/compile/passes/passes.h"
#include "src/ir/chain_builder.h"

// Each reduction in turn starts a chain, and draws later instructions up to it, past those that they do not depend on.

namespace spool::graph {
namespace {

/// The positions of a chain's stages.
std::vector<int> draw_stages(const Rewriter& list, int first, ir::ChainBuilder& builder) {
  const Instruction& leader = list.at(first);
  std::vector<int> members;
  std::unordered_set<int> shared;  // What the chain writes, and what it reads for each element.
  Passed passed;
  for (int position = first; position < list.size() && passed.are_few(); ++position) {
    const Instruction& each = list.at(position);
    if (list.is_replaced(position)) continue;
    if (each.may_throw() || each.kernel.is<ir::Collective>() || each.device != leader.device) break;
    const bool is_apart = each.all_views([&](const View& view, bool) { return !shared.contains(buffer_of(view)); });
    if ((position == first || !is_apart) && !each.checks_data && passed.let_through(each) && builder.add(each.kernel)) {
      members.push_back(position);
      each.for_each_view([&](const View& view, bool written) {
        if (written || view.shape.numel() == leader.kernel.program()->shape.numel()) shared.insert(buffer_of(view));
      });
    } else if (members.empty()) {
      break;
    } else {
      passed.add(each);
    }
  }
  return members;
}

void mark_private_outputs(ir::Chain& chain, const Rewriter& list, const std::vector<int>& members) {
  const auto is_member = [&](int position) { return std::ranges::binary_search(members, position); };
  for (ir::Chain::Stage& stage : chain.stages) {
    for (int index = 0; const View& output : stage.outputs()) {
      if (list.graph().is_temporary(output) && std::ranges::all_of(list[output].reads, is_member))
        stage.place.private_outputs |= 1U << index;
      ++index;
    }
  }
}

}  // namespace

void chain_reductions(Graph& graph) {
  if (std::ranges::none_of(graph.instructions, [](const Instruction& each) { return each.traits().runs_chains; }))
    return;
  Rewriter list(graph);
  for (int first = 0; first < list.size(); ++first) {
    const auto* reduction = list.match<ir::Reduction>(first);
    if (reduction == nullptr || !list.at(first).traits().runs_chains) continue;
    ir::ChainBuilder builder(*reduction);
    const std::vector<int> members = draw_stages(list, first, builder);
    if (members.size() < 2) continue;
    ir::Chain chain = builder.finish();
    mark_private_outputs(chain, list, members);
    Instruction whole = list.at(first).with(std::move(chain));
    for (const int position : members) {
      add_names(whole.name, list.at(position).name);
      list.remove(position);
    }
    list.remove(first).push_back(std::move(whole));
  }
  list.commit();
}

}  // namespace spool::graph
