#pragma once

#include "spool/compile.h"
#include "src/compile/graph/graph.h"

// The passes, in the order in which they run. Each keeps what the graph means.

namespace spool::graph {

/// What a plan is made for.
enum class Purpose : std::uint8_t {
  steady_weights,    ///< What comes from the weights alone is kept from run to run.
  changing_weights,  ///< Nothing of that is.
  single_inference,  ///< One run with steady weights and no placement, so only the passes that repay their time then.
};

void optimize(Graph& graph, const Placement& placement, Purpose purpose);

/// Removes instructions, and outputs of programs, that nothing reads.
void remove_dead_code(Graph& graph);

/// Makes readers of a result take an earlier, equal one, or the scalar that it is filled with.
void share_equal_results(Graph& graph);

/// Where many rows are looked up in a small table and then multiplied, multiplies the table instead; gradients
/// likewise.
void regroup_lookups(Graph& graph);

/// Where a sum has many matmuls as its terms, as a weight's gradient has in a loop, makes them one matmul.
void merge_matmul_sums(Graph& graph);

/// Applies the gradient of a ReLU before that of the max pooling that follows it, where the tensors are smaller.
void mask_pooled_gradients(Graph& graph);

/// Moves instructions to their devices, and adds the copies between those.
void place(Graph& graph, const Placement& placement);

/// Where a table's gradient comes from a few lookups, and its update ignores zeros, touches only those rows.
void update_only_used_rows(Graph& graph);

/// Moves what depends only on unchanging weights into the prologue. A scale and shift by channel after a convolution,
/// such as batch norm in eval mode, goes into the convolution's weights.
void fold_constants(Graph& graph);

/// Has a convolution with unchanging weights apply the ReLU that follows it, as it stores its results.
void clamp_convolutions(Graph& graph);

/// Has a late reader of a cheap result compute it again, if what it comes from is being read there anyway.
void recompute_cheap_results(Graph& graph);

/// Joins pointwise programs with each other, and with reductions that read their results.
void fuse_programs(Graph& graph);

/// On a GPU, has a program compute an input again if it then moves fewer bytes.
void spare_loads(Graph& graph);

/// On a GPU, has a max pooling compute the images that only it reads, so that they are never stored.
void pool_programs(Graph& graph);

/// Makes small matmuls with one weight a single matmul, if none of them has to wait for another.
void stack_independent_matmuls(Graph& graph);

/// Gathers independent updates with one program, such as an optimizer's, into one kernel at the end, and the casts of
/// weights into one at the start.
void batch_updates(Graph& graph);

/// Moves copies between devices, and the host's own work, to the start or the end, so that a GPU's kernels are one run.
void group_transfers(Graph& graph);

/// Keeps the unchanging weights of matmuls and convolutions packed from run to run.
void keep_packed_weights(Graph& graph);

/// Packs a matrix once for all the small matmuls that it is the right-hand side of.
void share_packed_weights(Graph& graph);

/// Makes one kernel of those that go through the same large tensors row by row: the steps of a norm, or a matmul or a
/// convolution with the programs around it.
void group_rows(Graph& graph);

/// On a GPU, makes one kernel of the reductions over the same rows and the programs between them.
void chain_reductions(Graph& graph);

}  // namespace spool::graph
