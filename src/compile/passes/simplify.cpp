#include <algorithm>
#include <unordered_map>

#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"
#include "src/runtime/lru_cache.h"

namespace spool::graph {
namespace {

using Kind = Instruction::Kind;

/// Equal for instructions that compute the same, given how often each buffer has been written so far.
std::string signature(const Instruction& instruction, const std::vector<int>& versions) {
  CacheKey key(instruction.kind, instruction.device.kind(), instruction.device.index(), instruction.pass,
               instruction.window, instruction.axis, instruction.arithmetic, instruction.reducer,
               std::bit_cast<int64_t>(instruction.scale), instruction.program ? instruction.program->digest : 0,
               View{.shape = instruction.shape});
  // Placement goes by these.
  key.add_text(instruction.origin.name);
  key.add_text(instruction.origin.device ? to_string(*instruction.origin.device) : "");
  for (const View& view : instruction.inputs) {
    key.add(view);
    key.add(view.data);
    key.add(view.present() ? versions[buffer_of(view)] : view.literal_slot);
    if (view.literal && view.literal_slot < 0) key.add(std::bit_cast<int64_t>(view.literal->as<double>()));
  }
  for (const View& view : instruction.outputs) {
    key.add(view);
    key.add(offset_of(view));
  }
  return key.bytes();
}

/// Whether the instruction fills its output with a number, without rounding it further than a program would.
bool is_plain_fill(const Instruction& instruction) {
  return instruction.kind == Kind::pointwise && instruction.program->digest == Program::identity().digest &&
         instruction.inputs[0].literal && instruction.outputs[0].dtype == instruction.arithmetic;
}

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed;
  for (const BufferInfo& info : graph.buffers) needed.push_back(info.role != BufferInfo::Role::temporary);
  const auto is_needed = [&](const View& view) { return view.present() && needed[buffer_of(view)]; };
  for (auto each = graph.instructions.rbegin(); each != graph.instructions.rend(); ++each) {
    if (!each->checks_data && std::ranges::none_of(each->outputs, is_needed)) {
      each->outputs.clear();
      continue;
    }
    if (each->program && !each->checks_data && !std::ranges::all_of(each->outputs, is_needed)) {
      ProgramEditor editor(*each);
      editor.append(*each);
      editor.keep_outputs(is_needed);
      *each = editor.finish();
    }
    for (const View& input : each->inputs) {
      if (input.present()) needed[buffer_of(input)] = true;
    }
  }
  graph.drop_removed();
}

void share_equal_results(Graph& graph) {
  const std::vector<Usage> usage = graph.usage();
  const auto written_once = [&](const View& view) { return usage[buffer_of(view)].writes == 1; };
  std::vector<int> versions(graph.buffers.size());
  std::unordered_map<int, int> replacements;
  std::unordered_map<int, const Instruction*> fills;
  std::unordered_map<std::string, const Instruction*> seen;
  for (Instruction& instruction : graph.instructions) {
    for (View& input : instruction.inputs) {
      if (!input.present()) continue;
      if (const auto found = replacements.find(buffer_of(input)); found != replacements.end()) {
        input.data = virtual_address(found->second, offset_of(input));
      }
      const auto fill = fills.find(buffer_of(input));
      if (fill != fills.end() && instruction.program && fill->second->arithmetic == instruction.arithmetic)
        input = fill->second->inputs[0];
    }
    const bool makes_new_results =
        instruction.kind != Kind::other && std::ranges::all_of(instruction.outputs, [&](const View& view) {
          return written_once(view) && graph.info(view).role != BufferInfo::Role::outside;
        });
    if (makes_new_results) {
      if (is_plain_fill(instruction)) fills.emplace(buffer_of(instruction.outputs[0]), &instruction);
      const auto [earlier, is_new] = seen.try_emplace(signature(instruction, versions), &instruction);
      for (std::size_t index = 0; index < instruction.outputs.size() && !is_new; ++index) {
        replacements.emplace(buffer_of(instruction.outputs[index]), buffer_of(earlier->second->outputs[index]));
      }
    }
    instruction.for_each_view([&](const View& view, bool written) { versions[buffer_of(view)] += written ? 1 : 0; });
  }
}

}  // namespace spool::graph
