#include <utility>

#include "src/compile/graph/graph.h"

namespace spool::graph {
namespace {

bool may_find_bad_data(const ir::Kernel& kernel, const Trace::Step& step) {
  // The ranks make sure that they agree on each collective but the sums of a step, which they have agreed on before.
  if (const auto* collective = kernel.as<ir::Collective>())
    return collective->settings.action < ir::Collective::Action::start_sum;
  if (step.is_checked) return false;
  if (const ir::Pointwise* call = kernel.program()) return call->program->can_fault(call->arithmetic);
  // A gradient's indices have been through the forward pass.
  return kernel.is<ir::Gather>() || kernel.is<ir::CrossEntropy>() ||
         (kernel.is<ir::Scatter>() && !step.origin.backward);
}

/// Makes instructions of one step's kernels, and temporary buffers of its scratch memory.
class StepLowering final : public KernelSink {
 public:
  StepLowering(Graph& graph, const Trace& trace, const Trace::Step& step, int index)
      : graph_(graph), trace_(trace), step_(step), index_(index) {}

  // An operand whose offset is a scalar is copied to a temporary, and back, so that no pass has to allow for it.
  void run() {
    std::vector<View> operands = step_.operands;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (step_.offset_slots[index] < 0) continue;
      operands[index].data = graph_.add_temporary(graph_.info(operands[index]).device).data;
      copy_moving(index, operands[index], false);
    }
    const std::span<const View> all = operands;
    step_.op->kernel(
        {*step_.op, *this, step_.attributes, all, all.first(step_.input_count), all.subspan(step_.input_count)});
    for (std::size_t index = step_.input_count; index < operands.size(); ++index) {
      if (step_.offset_slots[index] >= 0) copy_moving(index, operands[index], true);
    }
  }

  void emit(ir::Kernel&& kernel) override {
    if (kernel.is<ir::Pointwise>() && kernel.program()->shape.numel() == 0) return;
    const bool checks_data = may_find_bad_data(kernel, step_);
    graph_.instructions.push_back({std::move(kernel), step_.origin.label(), step_.origin, step_.device, checks_data,
                                   step_.is_recomputed, index_});
  }

  std::byte* allocate(std::size_t /*bytes*/) override { return graph_.add_temporary(step_.device).data; }

 private:
  /// Copies between an operand of the step and a temporary with its strides. It counts as a use of all the buffer.
  void copy_moving(std::size_t operand, const View& temporary, bool stores) {
    const int buffer = buffer_of(step_.operands[operand]);
    const int slot = step_.offset_slots[operand];
    const View whole =
        View::dense(virtual_address(buffer), DType::u8, {static_cast<int64_t>(trace_.entries()[buffer].bytes)});
    const View offset{.dtype = DType::i64, .literal = trace_.literals()[slot], .literal_slot = slot};
    emit(ir::DynamicSlice{stores, whole, offset, without_repeats(temporary)});
    graph_.instructions.back().name = stores ? "store slice" : "load slice";
    graph_.instructions.back().device = graph_.info(whole).device;
  }

  Graph& graph_;
  const Trace& trace_;
  const Trace::Step& step_;
  int index_;
};

}  // namespace

Graph lower(const Trace& trace) {
  using enum BufferInfo::Role;
  Graph graph;
  for (int buffer = 0; const Trace::Entry& entry : trace.entries()) {
    const bool is_held = trace.lasting(buffer++) != nullptr;
    graph.buffers.push_back({is_held ? held : temporary, entry.device});
    if (entry.outside) graph.buffers.back() = {outside, entry.device, entry.outside->is_steady()};
  }
  graph.instructions.reserve(trace.step_count());
  int index = 0;
  trace.for_each_step([&](const Trace::Step& step) { StepLowering(graph, trace, step, index++).run(); });
  return graph;
}

}  // namespace spool::graph
