#include <algorithm>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {

void pool_programs(Graph& graph) {
  if (std::ranges::none_of(graph.instructions, [](const Instruction& each) { return each.traits().runs_chains; }))
    return;
  Rewriter list(graph);
  for (int position = 0; position < list.size(); ++position) {
    const auto* pooling = list.match<ir::Pooling>(position);
    if (pooling == nullptr || pooling->mode != ir::Pooling::Mode::max || !list.at(position).traits().runs_chains)
      continue;
    const std::optional<int> source = list.private_definition(pooling->from);
    const auto* call = list.match<ir::Pointwise>(source);
    if (!source || call == nullptr || call->outputs().size() != 1 || list.at(*source).checks_data ||
        call->arithmetic != arithmetic_type(pooling->from.dtype) || !pooling->from.is_dense(channels_last())) {
      continue;
    }
    // An element is computed once for each window over it.
    constexpr int kMostRepeats = 4;
    const auto& [height, width, groups, count_padding] = pooling->window;
    const auto is_changed = [&](const View& input) { return list.is_written(input, *source, position + 1); };
    if (int64_t{height.kernel} * width.kernel > int64_t{kMostRepeats} * height.stride * width.stride ||
        std::ranges::any_of(call->inputs(), is_changed)) {
      continue;
    }
    Instruction both = list.at(*source).with(ir::PooledProgram{*call, *pooling});
    add_names(both.name, list.at(position).name);
    list.remove(*source);
    list.remove(position).push_back(std::move(both));
  }
  list.commit();
}

}  // namespace spool::graph
