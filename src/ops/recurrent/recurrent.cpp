#include "src/ops/recurrent/recurrent.h"

#include <algorithm>
#include <utility>

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "src/ops/attributes.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/recurrent/rnn_kernels.h"

namespace spool {
namespace {

using ir::kFirstWeight, ir::kInitialCell, ir::kInitialHidden, ir::kLengths, ir::kSequence, ir::kWeightsPerDirection;

constexpr std::string_view kName = "recurrent layer";

constexpr Op kRnnGrad{
    .name = "rnn_grad",
    .shape = [](const Call& call) -> Tensors {
      Tensors grads(call.inputs.size() - kRnnOutputs - 3);
      for (std::size_t input = 0; input < grads.size(); ++input) {
        // Ops take their device from their first result, so that one is always there.
        if (input == kSequence || (call.attributes.as<RnnGradSettings>().wanted >> input & 1U) != 0)
          grads[input] = call.result(call.inputs[input].shape(), call.inputs[input].dtype());
      }
      return grads;
    },
    .kernel = emit_rnn_grad,
};

Tensors rnn_gradient(const Saved& saved) {
  RnnGradSettings settings{saved.attributes().as<ir::RnnAlgorithm>(), 0};
  Tensors inputs;
  for (int input = 0; input < saved.input_count(); ++input) {
    inputs.push_back(saved.input(input));
    if (saved.wants(input)) settings.wanted |= std::uint64_t{1} << input;
  }
  for (int output = 0; output < kRnnOutputs; ++output) inputs.push_back(saved.output(output));
  for (const int output : {kRnnOutput, kLastHidden, kLastCell}) inputs.push_back(saved.grad(output));
  return run_op(kRnnGrad, inputs, settings);
}

/// The outputs of one direction of one layer, and its last hidden and cell state.
Tensors decomposed_pass(const Call& call, const Tensor& x, int pass) {
  const ir::RnnSizes& sizes = call.attributes.as<ir::RnnAlgorithm>().sizes;
  const auto weights = call.inputs.subspan(kFirstWeight + pass * kWeightsPerDirection);
  const auto initial = [&](const Tensor& given) {
    return given.defined() ? given[pass] : zeros({sizes.batch, sizes.hidden}, {sizes.dtype, call.device});
  };
  const Tensors projected = unbind(linear(x, weights[0], weights[2]));
  const Tensor& active = call.inputs[kLengths];
  Tensor hidden = initial(call.inputs[kInitialHidden]);
  Tensor cell = sizes.kind == Cell::lstm ? initial(call.inputs[kInitialCell]) : Tensor();
  Tensors outputs(sizes.time);
  for (int64_t step = 0; step < sizes.time; ++step) {
    const int64_t time = pass % sizes.directions == 1 ? sizes.time - 1 - step : step;
    const CellStep<Tensor> next =
        step_cell(sizes.kind, projected[time], linear(hidden, weights[1], weights[3]), hidden, cell);
    hidden = active.defined() ? where(active[time], next.hidden, hidden) : next.hidden;
    cell = active.defined() && cell.defined() ? where(active[time], next.cell, cell) : next.cell;
    outputs[time] = hidden;
  }
  return {stack(outputs), hidden, cell};
}

Tensors rnn_decomposition(const Call& call) {
  const ir::RnnSizes& sizes = call.attributes.as<ir::RnnAlgorithm>().sizes;
  std::array<Tensors, 3> parts;
  Tensor x = call.inputs[kSequence];
  for (int pass = 0; pass < sizes.passes(); ++pass) {
    const Tensors results = decomposed_pass(call, x, pass);
    for (const int output : {kRnnOutput, kLastHidden, kLastCell}) parts[output].push_back(results[output]);
    if (std::ssize(parts[kRnnOutput]) == sizes.directions) x = cat(std::exchange(parts[kRnnOutput], {}), 2);
  }
  return {x, stack(parts[kLastHidden]), sizes.kind == Cell::lstm ? stack(parts[kLastCell]) : Tensor()};
}

constexpr Op kRnn{
    .name = "rnn",
    .shape = [](const Call& call) -> Tensors {
      const auto& algorithm = call.attributes.as<ir::RnnAlgorithm>();
      const auto& [kind, dtype, has_biases, trains, directions, layers, has_lengths, time, batch, features, hidden] =
          algorithm.sizes;
      const auto result = [&call](bool wanted, const Shape& shape, DType type) {
        return wanted ? call.result(shape, type) : Tensor();
      };
      const bool is_stepwise = algorithm.number == ir::RnnAlgorithm::kStepwise;
      const int64_t kept = is_stepwise && trains ? activation_count(kind) * hidden : 0;
      return {result(true, {time, batch, directions * hidden}, dtype),
              result(true, {algorithm.sizes.passes(), batch, hidden}, dtype),
              result(kind == Cell::lstm, {algorithm.sizes.passes(), batch, hidden}, dtype),
              result(kind == Cell::lstm && is_stepwise, {directions, time, batch, hidden}, dtype),
              result(kept > 0, {directions, time, batch, kept}, dtype),
              result(algorithm.reserve_bytes > 0, {algorithm.reserve_bytes}, DType::u8)};
    },
    .kernel = emit_rnn,
    .saves = {.inputs = ~0U, .outputs = 1U << kRnnOutput | 1U << kCells | 1U << kActivations | 1U << kReserve},
    .gradient = rnn_gradient,
    .decomposition = rnn_decomposition,
    .differentiable_outputs = 3,
    .packed_inputs = 0x3333333U << kFirstWeight,  // Of each direction's four, the two matrices.
};

ir::RnnSizes checked_sizes(Cell kind, std::span<const Tensor> inputs, int layers) {
  const Tensor& x = inputs[kSequence];
  require_floating(kName, x);
  if (x.dim() != 3 || x.size(0) == 0 || x.size(2) == 0)
    fail(kName, "the input must be [time, batch, features] with at least one step and feature, but is {}", x.shape());
  const ir::RnnSizes sizes{
      .kind = kind,
      .dtype = x.dtype(),
      .has_biases = inputs.back().defined(),
      .trains = needs_history(inputs),
      .directions = static_cast<std::int16_t>((inputs.size() - kFirstWeight) / kWeightsPerDirection / layers),
      .layers = static_cast<std::uint8_t>(layers),
      .has_lengths = inputs[kLengths].defined(),
      .time = x.size(0),
      .batch = x.size(1),
      .features = x.size(2),
      .hidden = inputs[kFirstWeight + 1].size(-1)};
  const auto require = [&](std::string_view name, const Tensor& tensor, const Shape& shape) {
    require_shape(kName, name, tensor, shape);
    require_same_dtype(kName, x, tensor);
  };
  const int64_t gates = gate_count(kind) * sizes.hidden;
  for (int pass = 0; pass < sizes.passes(); ++pass) {
    const auto own = inputs.subspan(kFirstWeight + pass * kWeightsPerDirection);
    require("the weight for the input", own[0], {gates, sizes.features_of(pass)});
    require("the weight for the state", own[1], {gates, sizes.hidden});
    for (const Tensor& bias : own.subspan(2, 2)) require("a bias", bias, {gates});
  }
  for (const int state : {kInitialHidden, kInitialCell})
    require("the initial state", inputs[state], {sizes.passes(), sizes.batch, sizes.hidden});
  return sizes;
}

ir::RnnAlgorithm algorithm_for(const ir::RnnSizes& sizes, std::span<const Tensor> inputs) {
  // A library's reserve means nothing to another device. It wants lengths on the host, where they would become a part
  // of a plan.
  const LazyMode* lazy = LazyMode::active();
  bool suits_library = sizes.batch > 0 && (lazy == nullptr || (lazy->keeps_devices() && !sizes.has_lengths));
  for (auto own = inputs.subspan(kFirstWeight); !own.empty(); own = own.subspan(kWeightsPerDirection))
    suits_library = suits_library && own[2].defined() == sizes.has_biases && own[3].defined() == sizes.has_biases;
  return suits_library ? backend_of(inputs[kSequence].device()).choose_rnn(sizes) : ir::RnnAlgorithm{sizes};
}

Tensors inputs_of(const Tensor& x, std::span<const RecurrentWeights> passes, const Tensor& initial_hidden,
                  const Tensor& initial_cell, const Tensor& lengths) {
  Tensors inputs{x, initial_hidden, initial_cell, lengths};
  for (const auto& [weight_ih, weight_hh, bias_ih, bias_hh, no_projection] : passes) {
    inputs.insert(inputs.end(), {weight_ih, weight_hh, bias_ih, bias_hh});
  }
  return inputs;
}

/// Gives nothing if there are several layers, and no library takes them.
Tensors run_layers(Cell kind, Tensors inputs, int layers) {
  for (Tensor& input : inputs) input = for_matmul(input);
  const ir::RnnAlgorithm algorithm = algorithm_for(checked_sizes(kind, inputs, layers), inputs);
  if (layers > 1 && algorithm.number == ir::RnnAlgorithm::kStepwise) return {};

  Tensor& active = inputs[kLengths];
  if (active.defined()) active = active_steps(active, inputs[kSequence]);
  // Padding may hold anything, even NaN, and must not reach the weights' gradients.
  const auto masked = [&](const Tensor& sequence) { return active.defined() ? where(active, sequence, 0) : sequence; };
  inputs[kSequence] = masked(inputs[kSequence]);
  const Tensors results = run_op(kRnn, inputs, algorithm);
  return {masked(results[kRnnOutput]), results[kLastHidden], results[kLastCell]};
}

}  // namespace

Tensor active_steps(const Tensor& lengths, const Tensor& x) {
  require_indices("recurrent layer", "the lengths", lengths);
  require_shape("recurrent layer", "the lengths", lengths, {x.size(1)});
  for (const int64_t length : skips_kernels() ? std::vector<int64_t>() : lengths.to_vector<int64_t>()) {
    if (length < 1 || length > x.size(0)) {
      fail("recurrent layer", "lengths must be from 1 to the {} steps, but one is {}", x.size(0), length);
    }
  }
  return (arange(x.size(0), {.device = x.device()}).unsqueeze(1) < lengths.to(x.device())).unsqueeze(2);
}

CellStep<Tensor> step_cell(Cell kind, const Tensor& from_input, const Tensor& from_state, const Tensor& hidden,
                           const Tensor& cell) {
  const auto gates_of = [count = gate_count(kind)](const Tensor& all) {
    Gates<Tensor> gates;
    std::ranges::move(chunk(all, count, 1), gates.begin());
    return gates;
  };
  return cell_step(kind, gates_of(from_input), gates_of(from_state), hidden, cell);
}

Tensors recurrent_layer(Cell kind, const Tensor& x, std::span<const RecurrentWeights> directions,
                        const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths) {
  const Tensors inputs = inputs_of(x, directions, initial_hidden, initial_cell, lengths);
  return composite("recurrent_layer", inputs, RecurrentLayer{kind, static_cast<int>(directions.size())},
                   [&] { return run_layers(kind, inputs, 1); });
}

Tensors stacked_layers(Cell kind, const Tensor& x, std::span<const RecurrentWeights> passes, int layers,
                       const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths) {
  constexpr std::size_t kMostPasses = (8 * sizeof(RnnGradSettings::wanted) - kFirstWeight) / kWeightsPerDirection;
  if (ExportMode::active() != nullptr || skips_kernels() || passes.size() > kMostPasses ||
      !backend_of(x.device()).traits.stacks_rnn_layers) {
    return {};
  }
  const OriginScope origin("recurrent_layer");
  return run_layers(kind, inputs_of(x, passes, initial_hidden, initial_cell, lengths), layers);
}

}  // namespace spool
