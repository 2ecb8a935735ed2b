#include "kernels/cuda/cudnn/attention_graphs.h"

#include <limits>

namespace spool::cuda {
namespace {

using Node = OperationGraph::Node;

Node scaled_scores(OperationGraph& graph, const Node& scale) {
  return graph.map(CUDNN_POINTWISE_MUL, {graph.matmul(graph.argument(kQuery), graph.argument(kKeyTransposed)), scale});
}

Node masked(OperationGraph& graph, const Node& scores, const ir::AttentionSettings& settings) {
  if (!settings.is_causal) return scores;
  const Node is_visible =
      graph.map(CUDNN_POINTWISE_CMP_GE, {graph.index_along(2, scores), graph.index_along(3, scores)},
                graph.intermediate(scores.shape, CUDNN_DATA_BOOLEAN));
  return graph.map(CUDNN_POINTWISE_BINARY_SELECT,
                   {scores, graph.constant(-std::numeric_limits<float>::infinity()), is_visible});
}

/// `like` has the layout of the input.
Node transposed(OperationGraph& graph, const Node& input, const View& like) {
  const View result = like.transposed();
  return graph.reshape(input, graph.intermediate(result.shape, cudnn_type(result.dtype), result.strides));
}

}  // namespace

void add_attention(OperationGraph& graph, std::span<const View> arguments, const ir::AttentionSettings& settings) {
  const Node scores = masked(graph, scaled_scores(graph, graph.constant(static_cast<float>(settings.scale))), settings);
  const Node peaks = graph.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
  const Node powers = graph.map(CUDNN_POINTWISE_EXP, {graph.map(CUDNN_POINTWISE_SUB, {scores, peaks})});
  const Node totals = graph.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, powers);
  graph.map(CUDNN_POINTWISE_ADD, {peaks, graph.map(CUDNN_POINTWISE_LOG, {totals})}, graph.argument(kLogTotals));
  const Node weights = graph.map(CUDNN_POINTWISE_DIV, {powers, totals},
                                 graph.intermediate(scores.shape, cudnn_type(arguments[kQuery].dtype)));
  graph.matmul(weights, graph.argument(kValue), graph.argument(kOut));
}

void add_attention_grad(OperationGraph& graph, std::span<const View> arguments, const ir::AttentionSettings& settings) {
  const Node scale = graph.constant(static_cast<float>(settings.scale));
  const Node& out_grad = graph.argument(kOutGrad);
  const Node products = graph.map(CUDNN_POINTWISE_MUL, {out_grad, graph.argument(kOut)});
  const Node overlaps =
      graph.map(CUDNN_POINTWISE_MUL, {graph.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, products), graph.constant(1)},
                graph.argument(kOverlaps));

  const Node shifted = graph.map(CUDNN_POINTWISE_SUB, {scaled_scores(graph, scale), graph.argument(kLogTotals)});
  const Node weights = graph.map(CUDNN_POINTWISE_EXP, {masked(graph, shifted, settings)});
  const View narrow_scores = View::dense(nullptr, arguments[kQuery].dtype, weights.shape);
  graph.matmul(transposed(graph, weights, narrow_scores), out_grad, graph.argument(kValueGrad));

  const Node centered = graph.map(CUDNN_POINTWISE_SUB, {graph.matmul(out_grad, graph.argument(kValue)), overlaps});
  const Node score_grads = graph.map(CUDNN_POINTWISE_MUL, {graph.map(CUDNN_POINTWISE_MUL, {centered, weights}), scale});
  graph.matmul(transposed(graph, score_grads, narrow_scores), graph.argument(kQuery), graph.argument(kKeyGrad));
  const Node keys = transposed(graph, graph.argument(kKeyTransposed), arguments[kKeyTransposed]);
  graph.map(CUDNN_POINTWISE_IDENTITY, {graph.matmul(score_grads, keys, graph.argument(kWideQueryGrad))},
            graph.argument(kQueryGrad));
}

}  // namespace spool::cuda
