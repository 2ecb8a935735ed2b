#include <algorithm>
#include <unordered_map>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"

namespace spool::graph {
namespace {

/// Equal for instructions that compute the same.
std::string signature(const Instruction& instruction, const DefUse& uses, int position) {
  // A recomputation must not keep alive what it repeats, and placement goes by the origin.
  CacheKey key(instruction.device.kind(), instruction.device.index(), instruction.is_recomputed);
  key.add_text(instruction.origin.name);
  key.add_text(instruction.origin.device ? to_string(*instruction.origin.device) : "");
  const auto add_operand = [&](const View& view, ir::Access access) {
    key.add(view);
    if (access == ir::Access::write) return key.add(view.present() ? offset_of(view) : -1);
    key.add(view.data);
    key.add(view.present() ? uses.version(view, position) : view.literal_slot);
    if (view.literal && view.literal_slot < 0) key.add(view.literal->as<double>());
  };
  instruction.kernel.for_each_operand(add_operand, &key);
  return key.bytes();
}

/// Whether it fills its output with a number, without rounding that further than a program would.
bool is_plain_fill(const ir::Pointwise& call) {
  return call.program->digest == Program::identity().digest && call.inputs()[0].literal &&
         call.outputs()[0].dtype == call.arithmetic;
}

std::vector<int> written_buffers(const Instruction& instruction) {
  std::vector<int> buffers;
  instruction.for_each_view([&](const View& view, bool written) {
    if (written) buffers.push_back(buffer_of(view));
  });
  return buffers;
}

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed;
  for (const BufferInfo& info : graph.buffers) needed.push_back(info.role != BufferInfo::Role::temporary);
  const auto is_needed = [&](const View& view) { return needed[buffer_of(view)]; };
  const auto is_dead = [&](const View& view, bool written) { return !written || !is_needed(view); };

  // The live instructions gather at the end.
  auto live = graph.instructions.rbegin();
  for (auto each = live; each != graph.instructions.rend(); ++each) {
    const bool must_run = each->checks_data || each->kernel.is<ir::Collective>();
    if (!must_run && each->all_views(is_dead)) continue;
    if (const ir::Pointwise* call = each->kernel.program();
        call != nullptr && !must_run && !std::ranges::all_of(call->outputs(), is_needed)) {
      ProgramEditor editor(*each);
      editor.append(*each);
      editor.keep_outputs(is_needed);
      *each = editor.finish();
    }
    each->for_each_view([&](const View& view, bool written) {
      if (!written) needed[buffer_of(view)] = true;
    });
    if (live != each) *live = std::move(*each);
    ++live;
  }
  graph.instructions.erase(graph.instructions.begin(), live.base());
}

void share_equal_results(Graph& graph) {
  const DefUse uses(graph);
  std::unordered_map<int, int> replacements;
  std::unordered_map<int, const ir::Pointwise*> fills;
  std::unordered_map<std::string, const Instruction*> seen;

  for (int position = 0; Instruction& instruction : graph.instructions) {
    const ir::Pointwise* call = instruction.kernel.program();
    instruction.kernel.for_each_operand([&](View& input, ir::Access access) {
      if (!input.present() || access != ir::Access::read) return;
      if (const auto found = replacements.find(buffer_of(input)); found != replacements.end())
        input.data = virtual_address(found->second, offset_of(input));
      const auto fill = fills.find(buffer_of(input));
      if (fill != fills.end() && call != nullptr && fill->second->arithmetic == call->arithmetic)
        input = fill->second->inputs()[0];
    });

    if (instruction.all_views(
            [&](const View& view, bool written) { return !written || uses.is_single_result(view); })) {
      if (instruction.kernel.is<ir::Pointwise>() && is_plain_fill(*call))
        fills.emplace(buffer_of(call->outputs()[0]), call);
      const auto [earlier, is_new] = seen.try_emplace(signature(instruction, uses, position), &instruction);
      if (!is_new) {
        const std::vector<int> originals = written_buffers(*earlier->second);
        for (int index = 0; const int buffer : written_buffers(instruction))
          replacements.emplace(buffer, originals[index++]);
      }
    }
    ++position;
  }
}

}  // namespace spool::graph
