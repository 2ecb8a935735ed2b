#pragma once

#include "kernels/cuda/cudnn/operation_graph.h"

// cuDNN has fused kernels for attention, which it finds by matching a graph against these patterns. So the operations,
// their order and the dtypes between them are not Spool's to choose, even where a step does nothing.

namespace spool::cuda {

/// The graphs' arguments, each of which is [batch, heads, rows, columns]. The forward pass has the first five.
enum AttentionArgument : std::uint8_t {
  kQuery,
  kKeyTransposed,
  kValue,  ///< Transposed for the backward pass.
  kOut,
  kLogTotals,  ///< For each query, in f32: the log of the sum of its scores' exponentials.
  kOutGrad,
  kQueryGrad,
  kKeyGrad,
  kValueGrad,
  kOverlaps,       ///< Scratch memory like the log totals.
  kWideQueryGrad,  ///< Scratch memory like the queries, in f32.
};

void add_attention(OperationGraph& graph, std::span<const View> arguments, const ir::AttentionSettings& settings);
void add_attention_grad(OperationGraph& graph, std::span<const View> arguments, const ir::AttentionSettings& settings);

}  // namespace spool::cuda
