#include "src/dispatch/op.h"

#include <algorithm>
#include <optional>

#include "src/dispatch/mode.h"
#include "src/dispatch/node.h"
#include "src/runtime/chain_sink.h"
#include "src/runtime/rows_sink.h"

namespace spool {
namespace {

void execute(const Call& call, std::span<const Tensor> outputs) {
  Views views;
  views.reserve(call.inputs.size() + outputs.size());
  for (const Tensor& input : call.inputs) views.push_back(view_of(input));
  for (const Tensor& output : outputs) views.push_back(view_of(output));
  if (call.op.packed_inputs != 0 && is_inference()) {
    attach_packs(call.op, std::span(views).first(call.inputs.size()),
                 [&](std::size_t position) { return call.inputs[position].impl().storage.get(); });
  }
  if (has_elements(outputs))
    launch_kernel(call.op, call.attributes, outputs.front().device(), views, call.inputs.size());
  count_writes(call, outputs);
}

void link_views(const Tensor& viewed, std::span<const Tensor> views) {
  const std::shared_ptr<TensorImpl>& base = viewed.impl().base ? viewed.impl().base : viewed.handle();
  for (const Tensor& view : views) {
    view.impl().base = base;
    view.impl().recorded_writes = base->recorded_writes;
  }
}

}  // namespace

Tensors run_op(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) {
  const Call call{op, inputs, attributes, common_device(op.name, inputs)};
  Tensors outputs = op.shape(call);
  if (op.gradient != nullptr && dispatch_context().is_grad_enabled) {
    if (needs_history(inputs)) attach_history(call, outputs);
    if (op.kernel == nullptr) link_views(inputs[0], outputs);
  }
  dispatch_from(Level{}, call, outputs);
  return outputs;
}

void dispatch_from(Level level, const Call& call, Tensors& outputs) {
  const auto& modes = dispatch_context().modes;
  const Level end = call.has_run ? Level::exporting : Level::kernel;
  for (int each = static_cast<int>(level); each < static_cast<int>(end); ++each) {
    if (modes[each] != nullptr) return modes[each]->dispatch(call, outputs);
  }
  if (call.op.kernel != nullptr && !call.has_run) execute(call, outputs);
}

void launch_kernel(const Op& op, const Attributes& attributes, Device device, std::span<const View> operands,
                   std::size_t input_count) {
  Runner runner(backend_of(device));
  const auto emit_to = [&](KernelSink& sink) {
    op.kernel({op, sink, attributes, operands, operands.first(input_count), operands.subspan(input_count)});
  };
  if (runner.backend().traits.runs_chains) {
    ChainSink chains(runner);
    emit_to(chains);
    return chains.flush();
  }
  if (!op.has_row_kernels || !runner.backend().traits.runs_rows ||
      operands[0].dense_bytes() < ir::RowsBuilder::kFewestBytes) {
    return emit_to(runner);
  }
  RowsSink rows(runner);
  emit_to(rows);
  rows.flush();
}

bool is_inference() { return !dispatch_context().is_grad_enabled && !dispatch_context().origin.backward; }

bool has_elements(std::span<const Tensor> outputs) {
  return std::ranges::any_of(outputs, [](const Tensor& output) { return output.defined() && output.numel() > 0; });
}

void count_writes(const Call& call, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    const auto is_output = [&](const Tensor& input) { return input.is(output); };
    if (output.defined() && std::ranges::any_of(call.inputs, is_output)) output.impl().storage->count_write();
  }
}

Device common_device(std::string_view op, std::span<const Tensor> inputs) {
  std::optional<Device> device;
  for (const Tensor& input : inputs) {
    if (!input.defined() || is_literal(input)) continue;
    if (device && *device != input.impl().device) {
      fail(op, "the tensors are on different devices: {} and {}; move one with to()", *device, input.device());
    }
    device = input.impl().device;
  }
  return device.value_or(Device::cpu());
}

}  // namespace spool
