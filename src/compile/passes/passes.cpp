#include "src/compile/passes/passes.h"

namespace spool::graph {

namespace {

void optimize_single_inference(Graph& graph) {
  remove_dead_code(graph);
  fold_constants(graph);
  clamp_convolutions(graph);
  fuse_programs(graph);
  keep_packed_weights(graph);
  group_rows(graph);
}

}  // namespace

void optimize(Graph& graph, const Placement& placement, Purpose purpose) {
  if (purpose == Purpose::single_inference) return optimize_single_inference(graph);
  const bool has_steady_weights = purpose == Purpose::steady_weights;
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
  if (has_steady_weights) clamp_convolutions(graph);
  recompute_cheap_results(graph);
  fuse_programs(graph);
  remove_dead_code(graph);
  spare_loads(graph);
  pool_programs(graph);
  stack_independent_matmuls(graph);
  batch_updates(graph);
  group_transfers(graph);
  if (has_steady_weights) keep_packed_weights(graph);
  share_packed_weights(graph);
  group_rows(graph);
  chain_reductions(graph);
}

}  // namespace spool::graph
