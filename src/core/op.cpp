#include "src/core/op.h"

#include <algorithm>
#include <optional>

#include "src/core/node.h"
#include "src/core/recorder.h"

namespace spool {
namespace {

// Everything that a deferred op would postpone is here: memory and the kernel.
void execute(const Call& call, std::span<const Tensor> outputs) {
  std::vector<View> views;
  views.reserve(call.inputs.size() + outputs.size());
  for (const Tensor& input : call.inputs) views.push_back(view_of(input));
  for (const Tensor& output : outputs) views.push_back(view_of(output));
  if (std::ranges::none_of(outputs, [](const Tensor& output) { return output.defined() && output.numel() > 0; }))
    return;
  const std::span<const View> operands = views;
  call.op.kernel({call.op, backend_of(outputs.front().device()), call.attributes, operands,
                  operands.first(call.inputs.size()), operands.subspan(call.inputs.size())});
}

void count_writes(const Call& call, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    const auto is_output = [&](const Tensor& input) { return input.is(output); };
    if (output.defined() && std::ranges::any_of(call.inputs, is_output)) ++output.impl().storage->version;
  }
}

}  // namespace

Device common_device(std::string_view op, std::span<const Tensor> inputs) {
  std::optional<Device> device;
  for (const Tensor& input : inputs) {
    if (!input.defined() || is_literal(input)) continue;
    if (device && *device != input.device()) {
      fail(op, "the tensors are on different devices: {} and {}; move one with to()", *device, input.device());
    }
    device = input.device();
  }
  return device.value_or(Device::cpu());
}

Tensors run_op(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) {
  const Call call{op, inputs, attributes, common_device(op.name, inputs)};
  Tensors outputs = op.shape(call);
  if (Recorder* recorder = Recorder::active()) recorder->record({op.name, inputs, attributes, outputs});
  if (op.kernel != nullptr) {
    execute(call, outputs);
    count_writes(call, outputs);
  }
  if (op.gradient != nullptr && needs_history(inputs)) attach_history(call, outputs);
  return outputs;
}

}  // namespace spool
