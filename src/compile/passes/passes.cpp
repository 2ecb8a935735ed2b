#include "src/compile/passes/passes.h"

namespace spool::graph {

void optimize(Graph& graph, const Placement& placement, bool has_steady_weights) {
  remove_dead_code(graph);
  share_equal_results(graph);
  remove_dead_code(graph);
  regroup_lookups(graph);
  remove_dead_code(graph);
  merge_matmul_sums(graph);
  mask_pooled_gradients(graph);
  place(graph, placement);
  update_only_used_rows(graph);
  if (has_steady_weights) fold_constants(graph);
  recompute_cheap_results(graph);
  fuse_programs(graph);
  remove_dead_code(graph);
  stack_independent_matmuls(graph);
  batch_updates(graph);
  group_transfers(graph);
  if (has_steady_weights) keep_packed_weights(graph);
  share_packed_weights(graph);
  group_rows(graph);
}

}  // namespace spool::graph
