#include "src/ops/recurrent.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "spool/ops/reduction.h"
#include "src/ops/attributes.h"
#include "src/ops/checks.h"
#include "src/ops/pointwise.h"

// Only what has to go step by step is fused: the scan. Projecting the inputs, and the weights' gradients, are ordinary
// products over the whole sequence.

namespace spool {
namespace {

struct Scan {
  Cell kind;
  bool reverse;
};

enum ScanInput : std::uint8_t { kProjected, kWeight, kBias, kActive, kHidden0, kCell0, kScanInputs };
enum ScanOutput : std::uint8_t { kHidden, kLastHidden, kLastCell, kCells, kActivations, kScanOutputs };

/// From views of a scan's inputs, followed by its outputs.
Recurrence recurrence_of(const Launch& launch) {
  const auto [kind, reverse] = launch.attributes.as<Scan>();
  const auto in = launch.operands;
  const auto out = launch.operands.subspan(kScanInputs);
  return {kind,         reverse,    in[kProjected], in[kWeight], in[kBias],        in[kActive],
          in[kHidden0], in[kCell0], out[kHidden],   out[kCells], out[kActivations]};
}

/// Its inputs are the scan's inputs and outputs, then the gradients for the scan's first three outputs.
constexpr Op kScanBackward{
    .name = "recurrence_grad",
    .shape = [](const Call& call) -> Tensors {
      const Cell kind = call.attributes.as<Scan>().kind;
      const auto like = [&](ScanInput input) {
        return call.result(call.inputs[input].shape(), call.inputs[0].dtype());
      };
      return {like(kProjected), kind == Cell::gru ? like(kProjected) : Tensor(), like(kHidden0),
              kind == Cell::lstm ? like(kCell0) : Tensor()};
    },
    .kernel =
        [](const Launch& launch) {
          const auto given = launch.inputs.last(3);
          const auto out = launch.outputs;
          launch.backend.recur_backward(recurrence_of(launch), {given[kHidden], given[kLastHidden], given[kLastCell],
                                                                out[0], out[out[1].present() ? 1 : 0], out[2], out[3]});
        },
};

Tensors scan_gradient(const Saved& saved) {
  Tensors inputs;
  for (int input = 0; input < kScanInputs; ++input) inputs.push_back(saved.input(input));
  for (int output = 0; output < kScanOutputs; ++output) inputs.push_back(saved.output(output));
  for (const int output : {kHidden, kLastHidden, kLastCell}) inputs.push_back(saved.grad(output));
  const Tensors results = run_op(kScanBackward, inputs, saved.attributes());
  const Tensor from_state = results[results[1].defined() ? 1 : 0].flatten(0, 1);

  Tensors grads{results[0], {}, {}, {}, results[2], results[3]};
  if (saved.wants(kWeight)) {
    const Tensor first = saved.input(kHidden0).unsqueeze(0);
    const Tensor hidden = saved.output(kHidden);
    const Tensor previous = saved.attributes().as<Scan>().reverse ? cat({hidden.slice(0, 1), first})
                                                                  : cat({first.contiguous(), hidden.slice(0, 0, -1)});
    // A step past a sequence's end has no gradient, whatever state passes through it.
    const Tensor& active = inputs[kActive];
    grads[kWeight] =
        matmul(from_state.transpose(0, 1), (active.defined() ? where(active, previous, 0) : previous).flatten(0, 1));
  }
  if (saved.wants(kBias)) grads[kBias] = sum(from_state, 0);
  return grads;
}

Tensors scan_spelled_out(const Call& call) {
  const auto [kind, reverse] = call.attributes.as<Scan>();
  const Tensors projected = unbind(call.inputs[kProjected]);
  const Tensor& active = call.inputs[kActive];
  Tensor hidden = call.inputs[kHidden0];
  Tensor cell = call.inputs[kCell0];
  Tensors outputs(projected.size());
  for (int64_t step = 0; step < std::ssize(projected); ++step) {
    const int64_t time = reverse ? std::ssize(projected) - 1 - step : step;
    const Tensor from_state = linear(hidden, call.inputs[kWeight], call.inputs[kBias]);
    const CellStep<Tensor> next = step_cell(kind, projected[time], from_state, hidden, cell);
    hidden = active.defined() ? where(active[time], next.hidden, hidden) : next.hidden;
    cell = active.defined() && cell.defined() ? where(active[time], next.cell, cell) : next.cell;
    outputs[time] = hidden;
  }
  return {stack(outputs), hidden, cell};
}

constexpr Op kScan{
    .name = "recurrence",
    .shape = [](const Call& call) -> Tensors {
      const Cell kind = call.attributes.as<Scan>().kind;
      const Shape& state = call.inputs[kHidden0].shape();
      const auto result = [&](bool wanted, const Shape& shape) {
        return wanted ? call.result(shape, call.inputs[0].dtype()) : Tensor();
      };
      const Shape sequence{call.inputs[kProjected].size(0), state[0], state[1]};
      const int64_t kept = activation_count(kind) * state[1];
      return {result(true, sequence), result(true, state), result(kind == Cell::lstm, state),
              result(kind == Cell::lstm, sequence), result(kept > 0, {sequence[0], state[0], kept})};
    },
    .kernel =
        [](const Launch& launch) {
          const Recurrence recurrence = recurrence_of(launch);
          launch.backend.recur(recurrence);
          const int64_t last = recurrence.reverse ? 0 : recurrence.hidden.shape[0] - 1;
          launch.backend.copy(recurrence.hidden.select(0, last), launch.outputs[kLastHidden]);
          if (recurrence.cell.present())
            launch.backend.copy(recurrence.cell.select(0, last), launch.outputs[kLastCell]);
        },
    .saves = {.inputs = ~0U, .outputs = 1U << kHidden | 1U << kCells | 1U << kActivations},
    .gradient = scan_gradient,
    .spelled_out = scan_spelled_out,
    .differentiable_outputs = 3,
};

Tensors run_direction(const Scan& scan, const Tensor& x, const RecurrentWeights& weights, const Tensor& initial_hidden,
                      const Tensor& initial_cell, const Tensor& active) {
  const auto state = [&](const Tensor& given) {
    if (given.defined()) return given[scan.reverse ? 1 : 0];
    return zeros({x.size(1), weights.weight_hh.size(1)}, {.dtype = x.dtype(), .device = x.device()});
  };
  // A GRU's reset gate multiplies the recurrent bias; in the other cells the two biases simply add up.
  const bool separate = scan.kind == Cell::gru || !weights.bias_hh.defined();
  const Tensor projected = linear(x, weights.weight_ih, separate ? weights.bias_ih : weights.bias_ih + weights.bias_hh);
  const std::array inputs{projected, weights.weight_hh,     separate ? weights.bias_hh : Tensor(),
                          active,    state(initial_hidden), scan.kind == Cell::lstm ? state(initial_cell) : Tensor()};
  return run_op(kScan, inputs, scan);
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

Tensors scanned_layer(Cell kind, std::span<const Tensor> inputs) {
  const Tensor active = inputs[kLengths].defined() ? active_steps(inputs[kLengths], inputs[kSequence]) : Tensor();
  // Padding may hold anything, even NaN, and must not reach the weights' gradients.
  const auto masked = [&](const Tensor& sequence) { return active.defined() ? where(active, sequence, 0) : sequence; };
  const Tensor x = masked(inputs[kSequence]);
  std::array<Tensors, 3> parts;
  for (auto own = inputs.subspan(kFirstWeight); !own.empty(); own = own.subspan(kWeightsPerDirection)) {
    const Scan scan{kind, !parts[kHidden].empty()};
    const Tensors results =
        run_direction(scan, x, {own[0], own[1], own[2], own[3]}, inputs[kInitialHidden], inputs[kInitialCell], active);
    for (const int output : {kHidden, kLastHidden, kLastCell}) parts[output].push_back(results[output]);
  }
  return {masked(parts[kHidden].size() == 1 ? parts[kHidden][0] : cat(parts[kHidden], 2)), stack(parts[kLastHidden]),
          kind == Cell::lstm ? stack(parts[kLastCell]) : Tensor()};
}

Tensors recurrent_layer(Cell kind, const Tensor& x, std::span<const RecurrentWeights> directions,
                        const Tensor& initial_hidden, const Tensor& initial_cell, const Tensor& lengths) {
  Tensors inputs{x, initial_hidden, initial_cell, lengths};
  for (const auto& [weight_ih, weight_hh, bias_ih, bias_hh, no_projection] : directions) {
    inputs.insert(inputs.end(), {weight_ih, weight_hh, bias_ih, bias_hh});
  }
  return composite("recurrent_layer", inputs, RecurrentLayer{kind, static_cast<int>(directions.size())}, [&] {
    std::optional<Tensors> results = whole_layer(kind, inputs);
    return results ? std::move(*results) : scanned_layer(kind, inputs);
  });
}

}  // namespace spool
