#include "src/graph/early_checks.h"

#include <algorithm>

#include "src/core/staging.h"
#include "src/graph/graph.h"

namespace spool::graph {
namespace {

/// Beyond these, integers are more likely data than indices, and are not worth computing twice.
constexpr int64_t kMostIndices = 1 << 22;
constexpr int kMostDepth = 16;

bool are_in_range(Backend& backend, const View& indices, const IndexInput& rule) {
  if (indices.shape.numel() == 0) return true;
  const Staged dense = Staged::input(backend, without_repeats(indices), DType::i64, all_axes(indices.shape.size()));
  return std::ranges::all_of(std::span(dense.view().as<int64_t>(), dense.view().shape.numel()),
                             [&](int64_t index) { return (index >= 0 && index < rule.size) || index == rule.ignored; });
}

bool may_be_indices(const View& view) {
  return !view.present() || (!is_floating(view.dtype) && without_repeats(view).shape.numel() <= kMostIndices);
}

}  // namespace

Readiness EarlyChecks::examine(const Call& call) {
  if (call.device.kind() != Device::Kind::cpu) return Readiness::unknown;
  const auto exists = [&](const Tensor& input) { return record_.is_settled(input); };
  if (call.op.checks_values != nullptr && std::ranges::all_of(call.inputs, exists) && call.op.checks_values(call))
    return Readiness::independent;
  if (call.op.index_input == nullptr) return Readiness::unknown;

  const IndexInput rule = call.op.index_input(call);
  const TensorImpl& indices = call.inputs[rule.position].impl();
  View view{nullptr, indices.dtype, indices.shape, indices.strides};
  if (exists(call.inputs[rule.position])) {
    view = view_of(call.inputs[rule.position]);
  } else if (indices.storage->awaited_from == &record_) {
    std::byte* values = values_of(indices.storage->deferred_index, 0);
    if (values != nullptr) view.data = values + indices.offset * size_of(indices.dtype);
  }
  if (!view.present()) return Readiness::unknown;
  return are_in_range(backend_of(call.device), view, rule) ? Readiness::checked : Readiness::urgent;
}

std::byte* EarlyChecks::values_of(int buffer, int depth) {
  const Record::Entry& entry = record_.entries()[buffer];
  if (entry.writes > (entry.outside ? 0 : 1) || entry.device.kind() != Device::Kind::cpu) return nullptr;
  if (entry.outside) return entry.outside->buffer.data() + entry.origin;
  // The entry stays empty if this fails, so nothing is tried twice.
  const auto [found, is_new] = computed_.try_emplace(buffer);
  Buffer& own = found->second;
  if (!is_new || depth == kMostDepth) return own.data();

  Record::Step step;
  record_.read_step(entry.written_at, step);
  if (step.operands.size() != step.input_count + 1 || !std::ranges::all_of(step.operands, may_be_indices))
    return nullptr;
  for (View& input : std::span(step.operands).first(step.input_count)) {
    if (!input.present()) continue;
    std::byte* values = values_of(buffer_of(input), depth + 1);
    if (values == nullptr) return nullptr;
    input.data = values + offset_of(input);
  }
  Backend& backend = backend_of(entry.device);
  Buffer result(backend.allocator(), entry.bytes);
  step.operands.back().data = result.data() + offset_of(step.operands.back());
  const std::span<const View> operands = step.operands;
  try {
    step.op->kernel({*step.op, backend, step.attributes, operands, operands.first(step.input_count), operands.last(1)});
  } catch (const Error&) {
    return nullptr;  // It throws again when its turn comes.
  }
  return (own = std::move(result)).data();
}

}  // namespace spool::graph
