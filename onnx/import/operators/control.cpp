#include <algorithm>

#include "onnx/import/interpreter.h"
#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"

// If, Loop and Scan. The host decides which way to go, and gradients follow the way that was taken.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

using Data = std::vector<Datum>;

/// The state that a loop carries, and what its steps have put out so far.
class Iterations {
 public:
  /// The body gives `leading` values of the loop's own, then the state, then what is collected.
  Iterations(Call node, Data state, std::size_t leading) : node_(node), state_(std::move(state)), leading_(leading) {
    const std::size_t outputs = node.outputs_of("body").size();
    require(outputs >= leading + state_.size(), "its body has too few outputs");
    collected_.resize(outputs - leading - state_.size());
  }

  /// Runs the body on `before`, the state and `after`. Returns its first output.
  Datum step(Data before, const Data& after) {
    before.insert(before.end(), state_.begin(), state_.end());
    before.insert(before.end(), after.begin(), after.end());
    const Data results = node_.run("body", std::move(before));
    auto next = results.begin() + static_cast<int64_t>(leading_);
    for (Datum& each : state_) each = *next++;
    for (Tensors& steps : collected_) steps.push_back(moved(next++->tensor, node_.device));
    return results.at(0);
  }

  Data finish(const Integers& axes = {}, const Integers& reversed = {}) {
    Data results = state_;
    for (std::size_t output = 0; output < collected_.size(); ++output) {
      Tensors& steps = collected_[output];
      if (output < reversed.size() && reversed[output] != 0) std::ranges::reverse(steps);
      const Tensor example = steps.empty() ? declared(node_.outputs_of("body")[leading_ + results.size()]) : steps[0];
      const int axis = resolve_axis(node_.type, output < axes.size() ? axes[output] : 0, example.dim() + 1);
      results.push_back({steps.empty() ? example.unsqueeze(axis).slice(axis, 0, 0) : stack(steps, axis)});
    }
    return results;
  }

 private:
  /// For when there was no step to show what an output is like.
  Tensor declared(const ValueInfo& info) const {
    Shape shape(info.sizes.value_or(Integers()));
    std::ranges::replace(shape, -1, 0);
    return zeros({}, {info.dtype, node_.device}).expand(shape);
  }

  Call node_;
  Data state_;
  std::size_t leading_;
  std::vector<Tensors> collected_;
};

Data loop(Call node) {
  const auto known = [](auto value) { return Datum{.tensor = tensor({value}, Shape()), .on_host = true}; };
  require(node.input_count() >= 2, "it needs a count and a condition, even if both are left out");
  Iterations iterations(node, {node.inputs.begin() + 2, node.inputs.end()}, 1);
  const int64_t most = node.has(0) ? node.integer(0) : kEnd;
  require(node.has(0) || node.has(1), "without a count or a condition, it would never end");
  bool goes_on = !node.has(1) || node.integer(1) != 0;
  for (int64_t count = 0; count < most && goes_on; ++count) {
    const Datum condition = iterations.step({known(count), known(true)}, {});
    const LazyMode::Scope scope(condition.on_host ? nullptr : LazyMode::active());
    goes_on = !node.has(1) || condition.tensor.item<bool>();
  }
  return iterations.finish();
}

Data scan(Call node, const Tensors& operands, const Integers& reversed) {
  const int64_t scanned = node.get<int64_t>("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(operands), "num_scan_inputs {} is out of range", scanned);
  const Integers axes = node.integers("scan_input_axes", Integers(scanned));
  std::vector<Tensors> sequences;
  for (const Tensor& operand : std::span(operands).last(scanned)) {
    const std::size_t index = sequences.size();
    Tensors& steps = sequences.emplace_back(unbind(operand, resolve_axis("Scan", axes.at(index), operand.dim())));
    if (index < reversed.size() && reversed[index] != 0) std::ranges::reverse(steps);
    require(steps.size() == sequences[0].size(), "the scanned inputs differ in length");
  }
  Iterations iterations(node, Results(Tensors(operands.begin(), operands.end() - scanned)), 0);
  for (std::size_t step = 0; step < sequences[0].size(); ++step) {
    Data slices;
    for (const Tensors& steps : sequences) slices.push_back({steps[step]});
    iterations.step({}, slices);
  }
  return iterations.finish(node.integers("scan_output_axes", {}), node.integers("scan_output_directions", {}));
}

/// In opset 8, every operand has a batch axis first.
Tensors scan_batch(Call node) {
  require(!node.has(0), "Spool lacks sequence_lens");
  const Tensors operands = node.all_from(1);
  std::vector<Tensors> outputs(node.output_count());
  for (int64_t sample = 0; sample < operands.at(0).size(0); ++sample) {
    Tensors own;
    for (const Tensor& operand : operands) own.push_back(operand[sample]);
    const Data results = scan(node, own, node.integers("directions", {}));
    for (std::size_t output = 0; output < outputs.size(); ++output)
      outputs[output].push_back(moved(results.at(output).tensor, node.device));
  }
  Tensors stacked;
  for (const Tensors& samples : outputs) stacked.push_back(stack(samples));
  return stacked;
}

Results scan_any(Call node) {
  if (node.opset < 9) return scan_batch(node);
  return scan(node, node.all_from(0), node.integers("scan_input_directions", {}));
}

}  // namespace

Importers control_importers() {
  return {
      {"If",
       {"then_branch else_branch",
        [](Call node) { return node.run(node.integer(0) != 0 ? "then_branch" : "else_branch", {}); }}},
      {"Loop", {"body", loop}},
      {"Scan",
       {"body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        scan_any}},
  };
}

}  // namespace spool::onnx::imported
