#include "src/graph/early_checks.h"

#include <algorithm>

#include "src/core/staging.h"
#include "src/graph/graph.h"

namespace spool::graph {
namespace {

/// Larger integer tensors are data rather than indices, and gain by being fused.
constexpr int64_t kMostIndices = 1 << 20;

bool are_in_range(const Tensor& indices, const IndexInput& rule) {
  if (indices.numel() == 0) return true;
  const Staged dense = Staged::input(backend_of(indices.device()), without_repeats(view_of(indices)), DType::i64,
                                     all_axes(indices.dim()));
  return std::ranges::all_of(std::span(dense.view().as<int64_t>(), dense.view().shape.numel()),
                             [&](int64_t index) { return (index >= 0 && index < rule.size) || index == rule.ignored; });
}

bool may_be_indices(const Tensor& tensor) {
  return !tensor.defined() || (!is_floating(tensor.dtype()) && tensor.numel() <= kMostIndices);
}

}  // namespace

Readiness examine(const Record& record, const Call& call, std::span<const Tensor> outputs) {
  if (call.device.kind() != Device::Kind::cpu || outputs.front().device() != call.device) return Readiness::unknown;
  const auto exists = [&](const Tensor& input) { return record.is_settled(input); };
  const auto is_new = [](const Tensor& output) {
    return !output.defined() || output.impl().storage->buffer.data() == nullptr;
  };
  const auto can_run = [&] { return std::ranges::all_of(call.inputs, exists) && std::ranges::all_of(outputs, is_new); };
  if (std::ranges::all_of(outputs, may_be_indices) && std::ranges::all_of(call.inputs, may_be_indices) && can_run())
    return Readiness::run_at_once;
  if (call.op.checks_values != nullptr && can_run() && call.op.checks_values(call)) return Readiness::run_at_once;
  if (call.op.index_input == nullptr) return Readiness::unknown;
  const IndexInput rule = call.op.index_input(call);
  if (!exists(call.inputs[rule.position])) return Readiness::unknown;
  return are_in_range(call.inputs[rule.position], rule) ? Readiness::checked : Readiness::bad;
}

}  // namespace spool::graph
