#include "src/dispatch/lazy_mode.h"
#include "src/dispatch/node.h"
#include "src/ops/recurrent.h"

namespace spool {
namespace {

enum Output : std::uint8_t { kOutput, kLastHidden, kLastCell, kReserve };

struct Backward {
  WholeLayer layer;
  std::uint32_t wanted;  ///< A bit for each input.
};

/// Its inputs are the layer's, then the layer's output and reserve, then the gradients for the three results.
constexpr int kFurtherInputs = 5;
constexpr Op kWholeLayerBackward{
    .name = "whole_layer_grad",
    .shape = [](const Call& call) -> Tensors {
      Tensors grads(call.inputs.size() - kFurtherInputs);
      for (std::size_t input = 0; input < grads.size(); ++input) {
        // Ops take their device from their first result, so that one is always there.
        if (input == kSequence || (call.attributes.as<Backward>().wanted >> input & 1U) != 0)
          grads[input] = call.result(call.inputs[input].shape(), call.inputs[input].dtype());
      }
      return grads;
    },
    .kernel =
        [](const Launch& launch) {
          const auto further = launch.inputs.last(kFurtherInputs);
          launch.backend.run_layer(launch.attributes.as<Backward>().layer,
                                   {.inputs = launch.inputs.first(launch.outputs.size()),
                                    .results = {further[0], {}, {}},
                                    .reserve = further[1],
                                    .given = {further[2], further[3], further[4]},
                                    .gradients = launch.outputs});
        },
};

Tensors whole_layer_gradient(const Saved& saved) {
  Backward backward{saved.attributes().as<WholeLayer>(), 0};
  Tensors inputs;
  for (int input = 0; input < saved.input_count(); ++input) {
    inputs.push_back(saved.input(input));
    if (saved.wants(input)) backward.wanted |= 1U << input;
  }
  inputs.insert(inputs.end(), {saved.output(kOutput), saved.output(kReserve), saved.grad(kOutput),
                               saved.grad(kLastHidden), saved.grad(kLastCell)});
  return run_op(kWholeLayerBackward, inputs, backward);
}

constexpr Op kWholeLayer{
    .name = "whole_layer",
    .shape = [](const Call& call) -> Tensors {
      const auto& layer = call.attributes.as<WholeLayer>();
      const RnnSizes& sizes = layer.sizes;
      const Shape state{sizes.directions, sizes.batch, sizes.hidden};
      return {call.result({sizes.time, sizes.batch, sizes.directions * sizes.hidden}, sizes.dtype),
              call.result(state, sizes.dtype), sizes.kind == Cell::lstm ? call.result(state, sizes.dtype) : Tensor(),
              layer.reserve_bytes > 0 ? call.result({layer.reserve_bytes}, DType::u8) : Tensor()};
    },
    .kernel =
        [](const Launch& launch) {
          const auto out = launch.outputs;
          launch.backend.run_layer(launch.attributes.as<WholeLayer>(),
                                   {launch.inputs, {out[kOutput], out[kLastHidden], out[kLastCell]}, out[kReserve]});
        },
    .saves = {.inputs = ~0U, .outputs = 1U << kOutput | 1U << kReserve},
    .gradient = whole_layer_gradient,
    .decomposition =
        [](const Call& call) { return scanned_layer(call.attributes.as<WholeLayer>().sizes.kind, call.inputs); },
    .differentiable_outputs = 3,
};

/// Whether the inputs are all that `sizes` says, and so need none of the scan's broadcasting, masks or errors.
bool are_plain(std::span<const Tensor> inputs, const RnnSizes& sizes) {
  const int64_t gates = gate_count(sizes.kind) * sizes.hidden;
  const auto is = [&](const Tensor& tensor, const Shape& shape) {
    return tensor.defined() && tensor.shape() == shape && tensor.dtype() == sizes.dtype;
  };
  for (auto own = inputs.subspan(kFirstWeight); !own.empty(); own = own.subspan(kWeightsPerDirection)) {
    const auto is_bias = [&](const Tensor& bias) { return sizes.has_biases ? is(bias, {gates}) : !bias.defined(); };
    if (!is(own[0], {gates, sizes.features}) || !is(own[1], {gates, sizes.hidden}) || !is_bias(own[2]) ||
        !is_bias(own[3]))
      return false;
  }
  const auto is_state = [&](const Tensor& state) {
    return !state.defined() || is(state, {sizes.directions, sizes.batch, sizes.hidden});
  };
  return inputs[kSequence].numel() > 0 && is_state(inputs[kInitialHidden]) && is_state(inputs[kInitialCell]);
}

}  // namespace

std::optional<Tensors> whole_layer(Cell kind, std::span<const Tensor> inputs) {
  // The reserve means nothing to another device.
  const LazyMode* lazy = LazyMode::active();
  if (inputs[kLengths].defined() || (lazy != nullptr && !lazy->keeps_devices())) return std::nullopt;
  const Tensor& x = inputs[kSequence];
  const RnnSizes sizes{.kind = kind,
                       .dtype = x.dtype(),
                       .has_biases = inputs.back().defined(),
                       .trains = needs_history(inputs),
                       .directions = static_cast<int>(inputs.size() - kFirstWeight) / kWeightsPerDirection,
                       .time = x.size(0),
                       .batch = x.size(1),
                       .features = x.size(2),
                       .hidden = inputs[kFirstWeight + 1].size(1)};
  const auto layer = are_plain(inputs, sizes) ? backend_of(x.device()).offer_layer(sizes) : std::nullopt;
  if (!layer) return std::nullopt;
  Tensors results = run_op(kWholeLayer, inputs, *layer);
  results.resize(kReserve);
  return results;
}

}  // namespace spool
