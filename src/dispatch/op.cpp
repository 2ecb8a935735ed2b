#include "src/dispatch/op.h"

#include <algorithm>
#include <optional>

#include "src/dispatch/export_mode.h"
#include "src/dispatch/lazy_mode.h"
#include "src/dispatch/node.h"
#include "src/dispatch/observer.h"
#include "src/dispatch/profile_mode.h"

namespace spool {
namespace {

bool has_elements(std::span<const Tensor> outputs) {
  return std::ranges::any_of(outputs, [](const Tensor& output) { return output.defined() && output.numel() > 0; });
}

void execute(const Call& call, std::span<const Tensor> outputs) {
  std::vector<View> views;
  views.reserve(call.inputs.size() + outputs.size());
  for (const Tensor& input : call.inputs) views.push_back(view_of(input));
  for (const Tensor& output : outputs) views.push_back(view_of(output));
  if (has_elements(outputs))
    launch_kernel(call.op, call.attributes, outputs.front().device(), views, call.inputs.size());
}

void link_views(const Tensor& viewed, std::span<const Tensor> views) {
  const std::shared_ptr<TensorImpl>& base = viewed.impl().base ? viewed.impl().base : viewed.handle();
  for (const Tensor& view : views) {
    view.impl().base = base;
    view.impl().recorded_writes = base->recorded_writes;
  }
}

void count_writes(const Call& call, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    const auto is_output = [&](const Tensor& input) { return input.is(output); };
    if (output.defined() && std::ranges::any_of(call.inputs, is_output)) ++output.impl().storage->version;
  }
}

}  // namespace

void launch_kernel(const Op& op, const Attributes& attributes, Device device, std::span<const View> operands,
                   std::size_t input_count) {
  const Launch launch{op,       backend_of(device),          attributes,
                      operands, operands.first(input_count), operands.subspan(input_count)};
  if (!ProfiledKernel::is_wanted()) return op.kernel(launch);
  const ProfiledKernel profiled(device);
  op.kernel(launch);
  profiled.finish(Origin::of(op.name).label(), launch.outputs);
}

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
  if (Recorder* recorder = Recorder::active()) {
    if (op.decomposition != nullptr && !recorder->takes_whole(op.name)) return op.decomposition(call);
    recorder->record({op.name, inputs, attributes, outputs});
  }
  if (op.kernel != nullptr) {
    Deferral* deferral = Deferral::active();
    if (deferral == nullptr || (has_elements(outputs) && !deferral->defer(call, outputs))) execute(call, outputs);
    count_writes(call, outputs);
  }
  if (op.gradient != nullptr) {
    if (needs_history(inputs)) attach_history(call, outputs);
    if (op.kernel == nullptr && is_grad_enabled()) link_views(inputs[0], outputs);
  }
  Observer::notify_all(call, outputs);
  return outputs;
}

}  // namespace spool
