#include "src/compile/trace/early_checks.h"

#include <algorithm>

#include "src/ir/staging.h"
#include "src/runtime/runner.h"

namespace spool::graph {
namespace {

/// An op is computed twice for a check if no operand is larger than this, or than the tensor that is checked.
constexpr int64_t kFewElements = 1 << 16;
constexpr int kMostDepth = 16;

bool are_in_range(Backend& backend, const View& indices, const IndexInput& rule) {
  if (indices.shape.numel() == 0) return true;
  Runner runner(backend);
  const View dense = staged_input(runner, without_repeats(indices), DType::i64, all_axes(indices.shape.size()));
  return std::ranges::all_of(std::span(dense.as<int64_t>(), dense.shape.numel()),
                             [&](int64_t index) { return (index >= 0 && index < rule.size) || index == rule.ignored; });
}

/// Whether a pointwise op's kernel throws, with 1 in place of the inputs that are missing. That is both a probability
/// and a divisor, so a fault comes from the inputs that are there.
bool faults(const Call& call, std::span<const std::optional<View>> inputs) {
  std::vector<View> operands;
  Shape shape;
  for (const std::optional<View>& input : inputs) {
    operands.push_back(input.value_or(View::of(1)));
    shape = broadcast_shapes(call.op.name, shape, operands.back().shape);
  }
  Runner runner(backend_of(call.device));
  operands.push_back(runner.scratch(call.op.shape(call).front().dtype(), shape));
  try {
    launch_kernel(call.op, call.attributes, call.device, operands, inputs.size());
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

Readiness EarlyChecks::examine(const Call& call) {
  const bool checks_values = call.op.checks_values != nullptr && call.op.checks_values(call);
  if ((!checks_values && call.op.index_input == nullptr) || !backend_of(call.device).traits.is_host)
    return Readiness::unknown;
  return checks_values ? examine_values(call) : examine_indices(call);
}

Readiness EarlyChecks::examine_indices(const Call& call) {
  const IndexInput rule = call.op.index_input(call);
  const std::optional<View> indices = view_now(call.inputs[rule.position]);
  if (!indices) return Readiness::unknown;
  return are_in_range(backend_of(call.device), *indices, rule) ? Readiness::checked : Readiness::urgent;
}

Readiness EarlyChecks::examine_values(const Call& call) {
  std::vector<std::optional<View>> inputs;
  for (const Tensor& input : call.inputs) inputs.push_back(view_now(input));
  if (faults(call, inputs)) return Readiness::urgent;
  const auto is_there = [](const std::optional<View>& input) { return input.has_value(); };
  const bool only_divides = !is_floating(call.inputs[0].dtype()) && inputs.size() == 2 && is_there(inputs[1]);
  return only_divides || std::ranges::all_of(inputs, is_there) ? Readiness::checked : Readiness::unknown;
}

std::optional<View> EarlyChecks::view_now(const Tensor& tensor) {
  if (trace_.is_settled(tensor)) return view_of(tensor);
  const TensorImpl& impl = tensor.impl();
  if (impl.storage->awaited_from != &trace_) return std::nullopt;
  View view{nullptr, impl.dtype, impl.shape, impl.strides};
  const int64_t most_elements = std::max<int64_t>(kFewElements, impl.storage->bytes / size_of(impl.dtype));
  view.data = values_of(impl.storage->deferred_index, most_elements, 0);
  if (!view.present()) return std::nullopt;
  view.data += impl.offset * size_of(impl.dtype);
  return view;
}

std::byte* EarlyChecks::values_of(int buffer, int64_t most_elements, int depth) {
  const Trace::Entry& entry = trace_.entries()[buffer];
  if (entry.writes > (entry.outside ? 0 : 1) || !backend_of(entry.device).traits.is_host) return nullptr;
  if (entry.outside) return entry.outside->buffer.data() + entry.origin;
  // The entry stays empty if this fails, so nothing is tried twice.
  const auto [found, is_new] = computed_.try_emplace(buffer);
  Buffer& own = found->second;
  if (!is_new || depth == kMostDepth) return own.data();

  Trace::Step step;
  trace_.read_step(entry.written_at, step);
  // What comes from floating-point weights is the model's own work.
  const auto is_cheap = [&](const View& view) {
    if (!view.present()) return true;
    const Storage* outside = trace_.entries()[buffer_of(view)].outside.get();
    return without_repeats(view).shape.numel() <= most_elements &&
           !(outside != nullptr && outside->is_weight && is_floating(view.dtype));
  };
  if (step.operands.size() != step.input_count + 1 || !std::ranges::all_of(step.operands, is_cheap)) return nullptr;
  for (View& input : std::span(step.operands).first(step.input_count)) {
    if (!input.present()) continue;
    std::byte* values = values_of(buffer_of(input), most_elements, depth + 1);
    if (values == nullptr) return nullptr;
    input.data = values + offset_of(input);
  }
  Backend& backend = backend_of(entry.device);
  Buffer result(backend.allocator(), entry.bytes);
  step.operands.back().data = result.data() + offset_of(step.operands.back());
  try {
    launch_kernel(*step.op, step.attributes, entry.device, step.operands, step.input_count);
  } catch (const Error&) {
    return nullptr;  // It throws again when its turn comes.
  }
  return (own = std::move(result)).data();
}

}  // namespace spool::graph
