#include <algorithm>
#include <map>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passed.h"
#include "src/compile/passes/passes.h"
#include "src/ir/rows_builder.h"

// Each instruction in turn starts a group, and draws later ones up to it, past those that they do not depend on.

namespace spool::graph {
namespace {

bool is_barrier(const Instruction& instruction) {
  return instruction.checks_data || instruction.kernel.is<ir::Collective>() || !instruction.traits().runs_rows;
}

/// Takes the addresses from the temporaries that only the stages use, if each goes through them row by row.
void make_locals(ir::Rows& rows, const Rewriter& list, const std::vector<int>& members) {
  std::map<int, std::vector<ir::Rows::Local>> candidates;
  std::map<int, int64_t> row_bytes;  // Negative if the stages do not agree.
  for (int stage = 0; const ir::Kernel& kernel : rows.stages) {
    int operand = 0;
    kernel.for_each_operand([&](const View& view, ir::Access /*access*/) {
      if (const int index = operand++; view.present() && list.graph().is_temporary(view)) {
        const int buffer = buffer_of(view);
        const int64_t own =
            ir::has_rows(kernel, view) ? view.shape[0] / rows.count * view.strides[0] * size_of(view.dtype) : -1;
        int64_t& agreed = row_bytes.try_emplace(buffer, own).first->second;
        if (agreed != own || list[buffer].end - list[buffer].begin > own * rows.count) agreed = -1;
        candidates[buffer].push_back({stage, index, 0, offset_of(view) - list[buffer].begin});
      }
    });
    ++stage;
  }

  const auto are_members = [&](std::span<const int> positions) {
    return std::ranges::all_of(positions, [&](int each) { return std::ranges::binary_search(members, each); });
  };
  for (auto& [buffer, locals] : candidates) {
    if (row_bytes[buffer] <= 0 || !are_members(list[buffer].reads) || !are_members(list[buffer].writes)) continue;
    for (ir::Rows::Local& local : locals) {
      local.buffer = static_cast<int>(rows.local_row_bytes.size());
      rows.locals.push_back(local);
      int operand = 0;
      rows.stages[local.stage].for_each_operand([&](View& view, ir::Access /*access*/) {
        if (operand++ == local.operand) view.data = nullptr;
      });
    }
    rows.local_row_bytes.push_back(row_bytes[buffer]);
  }
}

void group_from(Rewriter& list, int first) {
  ir::RowsBuilder builder;
  std::vector<int> members;
  Passed passed;
  for (int position = first; position < list.size() && passed.are_few(); ++position) {
    const Instruction& each = list.at(position);
    if (list.is_replaced(position)) continue;
    if (is_barrier(each)) break;
    if (each.packing.owner != Packing::Owner::group && passed.let_through(each) && builder.add(each.kernel)) {
      members.push_back(position);
    } else if (members.empty()) {
      return;
    } else {
      passed.add(each);
    }
  }
  if (members.size() < 2) return;

  ir::Rows rows = builder.finish();
  make_locals(rows, list, members);
  Instruction group = list.at(first).with(std::move(rows));
  for (const int position : members) {
    add_names(group.name, list.at(position).name);
    if (list.at(position).kernel.weight() != nullptr) group.packing = list.at(position).packing;
    list.remove(position);
  }
  list.remove(first).push_back(std::move(group));
}

}  // namespace

void group_rows(Graph& graph) {
  Rewriter list(graph);
  for (int position = 0; position < list.size(); ++position) {
    if (!list.is_replaced(position)) group_from(list, position);
  }
  list.commit();
}

}  // namespace spool::graph
