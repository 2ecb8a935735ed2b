#include "src/ops/matmul/fused_attention.h"

#include <algorithm>

#include "spool/autocast.h"
#include "spool/ops/matmul.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/matmul/attention.h"
#include "src/ops/random/random.h"

namespace spool {
namespace {

/// Inputs of both ops. Those of the gradient go on with the two results and the gradient for the first.
enum Input : std::uint8_t { kQuery, kKey, kValue, kBias, kSeed, kOffset, kOut, kStatistics, kOutGrad };

/// A result that lies in memory as `x` does, so that heads that were split off a wider tensor join again without a
/// copy.
Tensor result_like(const Call& call, const Tensor& x, int64_t last_size) {
  Shape shape = x.shape();
  shape.back() = last_size;
  Axes order = memory_order(x);
  order.erase(static_cast<int>(std::ranges::find(order, x.dim() - 1) - order.begin()));
  order.push_back(x.dim() - 1);
  return call.result(shape, x.dtype(), order);
}

ir::AttentionOperands operands_of(const Launch& launch, const View& out, const View& statistics) {
  const std::span<const View> in = launch.inputs;
  return {launch.attributes.as<ir::AttentionSettings>(),
          in[kQuery],
          in[kKey],
          in[kValue],
          in[kBias],
          in[kSeed],
          in[kOffset],
          out,
          statistics};
}

constexpr Op kAttentionGrad{
    .name = "attention_grad",
    .shape =
        [](const Call& call) {
          Tensors grads;
          for (const Tensor& input : call.inputs.first(3)) grads.push_back(result_like(call, input, input.size(-1)));
          return grads;
        },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::AttentionGrad{operands_of(launch, launch.inputs[kOut], launch.inputs[kStatistics]),
                                        launch.inputs[kOutGrad], launch.outputs[kQuery], launch.outputs[kKey],
                                        launch.outputs[kValue]});
        },
};

constexpr Op kAttention{
    .name = "attention",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& query = call.inputs[kQuery];
      Shape statistics = query.shape();
      statistics[query.dim() - 2] = 2;
      statistics.back() = query.size(-2);
      return {result_like(call, query, call.inputs[kValue].size(-1)), call.result(statistics, DType::f32)};
    },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Attention{operands_of(launch, launch.outputs[0], launch.outputs[1])});
        },
    .saves = {.inputs = ~0U, .outputs = 0b11},
    .gradient =
        [](const Saved& saved) {
          Tensors inputs;
          for (int input = 0; input < saved.input_count(); ++input) inputs.push_back(saved.input(input));
          inputs.insert(inputs.end(), {saved.output(0), saved.output(1), saved.grad()});
          // A placement may move it to a device that attends only in f32.
          if (const LazyMode* lazy = LazyMode::active(); lazy != nullptr && !lazy->keeps_devices()) {
            for (const int input : {kQuery, kKey, kValue, kOut, kOutGrad}) inputs[input] = at_least_f32(inputs[input]);
          }
          return run_op(kAttentionGrad, inputs, saved.attributes());
        },
    .decomposition = [](const Call& call) -> Tensors {
      const auto& [scale, dropout, is_causal] = call.attributes.as<ir::AttentionSettings>();
      const std::span<const Tensor> in = call.inputs;
      const Autocast unrounded(DType::f32);
      Tensor weights =
          attention_weights(at_least_f32(in[kQuery]), at_least_f32(in[kKey]), {in[kBias], 0, is_causal, scale});
      if (dropout > 0) weights = dropout_at({in[kSeed], in[kOffset]}, weights, dropout);
      return {matmul(weights, at_least_f32(in[kValue])).to(in[kValue].dtype())};
    },
    .differentiable_outputs = 1,
};

Shape leading_axes(const Shape& shape) { return Shape(std::span(shape.begin(), shape.size() - 2)); }

}  // namespace

bool suits_fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  // Fewer would leave most lanes empty, and their scores take no more memory than the keys.
  constexpr int64_t kFewestQueries = 4;
  return runs_where_it_is() && backend_of(query.device()).traits.has_attention && query.dtype() != DType::f64 &&
         query.size(-2) >= kFewestQueries && query.numel() > 0 && key.numel() > 0 && value.numel() > 0 &&
         broadcasts_to(leading_axes(value.shape()), leading_axes(scores_shape(query, key))) &&
         !needs_history({&mask, 1});
}

Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                       const AttentionOptions& options) {
  const Shape scores = scores_shape(query, key);
  const auto expanded = [&](const Tensor& x) {
    Shape shape = scores;
    std::copy_n(x.shape().end() - 2, 2, shape.end() - 2);
    return x.shape() == shape ? x : x.expand(shape);
  };
  const auto attend = [&](const RandomPlace& place) {
    return apply(kAttention,
                 {expanded(query), expanded(key), expanded(value), bias.defined() ? bias.expand(scores) : bias,
                  place.seed, place.offset},
                 ir::AttentionSettings{scale_of(query, options), options.dropout_p, options.is_causal});
  };
  if (options.dropout_p == 0) return attend({});
  Tensor result;
  with_random_place([&](const RandomPlace& place) {
    result = attend(place);
    return scores.numel() * size_of(DType::f32);
  });
  return result;
}

}  // namespace spool
