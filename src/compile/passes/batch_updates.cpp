#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "src/compile/passes/passes.h"
#include "src/runtime/lru_cache.h"

namespace spool::graph {
namespace {

/// A larger update keeps a device busy by itself, and does better while its gradient is still in cache.
constexpr int64_t kMostElements = 1 << 14;

Instruction batched(const std::vector<Instruction>& parts) {
  const Instruction& first = parts[0];
  Instruction batch{
      .name = fmt::format("{} x{}", first.name, parts.size()), .origin = first.origin, .device = first.device};
  std::vector<Shape> shapes;
  for (const Instruction& part : parts) {
    batch.inputs.insert(batch.inputs.end(), part.inputs.begin(), part.inputs.end());
    batch.outputs.insert(batch.outputs.end(), part.outputs.begin(), part.outputs.end());
    shapes.push_back(part.shape);
  }
  batch.other = [program = first.program, arithmetic = first.arithmetic, shapes](Backend& backend,
                                                                                 std::span<const View> views) {
    const std::size_t inputs = program->inputs.size();
    const std::size_t outputs = program->outputs.size();
    std::vector<View> operands;
    operands.reserve(views.size());
    std::vector<ProgramCall> calls;
    for (std::size_t part = 0; part < shapes.size(); ++part) {
      std::ranges::copy(views.subspan(part * inputs, inputs), std::back_inserter(operands));
      std::ranges::copy(views.subspan(shapes.size() * inputs + part * outputs, outputs), std::back_inserter(operands));
      calls.push_back({*program, arithmetic, shapes[part], std::span(operands).last(inputs + outputs)});
    }
    backend.pointwise_batch(calls);
  };
  return batch;
}

}  // namespace

void batch_updates(Graph& graph) {
  // An update can wait until the end if nothing after it uses what it writes, or writes what it reads.
  std::vector<bool> used_later(graph.buffers.size());
  std::vector<bool> written_later(graph.buffers.size());
  std::map<std::string, std::vector<Instruction*>> groups;
  for (auto each = graph.instructions.rbegin(); each != graph.instructions.rend() && !each->may_throw(); ++each) {
    // Only devices that replay pay enough for a launch to gain by this.
    bool can_wait = each->kind == Instruction::Kind::pointwise && each->shape.numel() <= kMostElements &&
                    backend_of(each->device).prefers_replay();
    each->for_each_view([&](const View& view, bool written) {
      can_wait = can_wait && !(written ? used_later : written_later)[buffer_of(view)];
    });
    if (can_wait) {
      groups[CacheKey(each->program->digest, each->arithmetic, each->device.kind(), each->device.index()).bytes()]
          .push_back(&*each);
    }
    each->for_each_view([&](const View& view, bool written) {
      used_later[buffer_of(view)] = true;
      if (written) written_later[buffer_of(view)] = true;
    });
  }
  std::vector<Instruction> batches;
  for (const auto& [key, group] : groups) {
    if (group.size() < 2) continue;
    std::vector<Instruction> parts;
    for (Instruction* each : group) parts.push_back(std::exchange(*each, {}));
    batches.push_back(batched(parts));
  }
  graph.drop_removed();
  std::ranges::move(batches, std::back_inserter(graph.instructions));
}

}  // namespace spool::graph
