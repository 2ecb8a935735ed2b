#include "src/compile/graph/def_use.h"

#include <algorithm>
#include <iterator>

namespace spool::graph {
namespace {

int count_before(std::span<const int> positions, int end) {
  return static_cast<int>(std::ranges::lower_bound(positions, end) - positions.begin());
}

}  // namespace

DefUse::DefUse(const Graph& graph, std::span<const Instruction> list)
    : graph_(graph), list_(list), uses_(graph.buffers.size()) {
  for (int position = 0; const Instruction& instruction : list) {
    instruction.for_each_view([&](const View& view, bool written) {
      Uses& uses = uses_[buffer_of(view)];
      const int64_t begin = offset_of(view);
      const int64_t end = begin + span_bytes(view);
      uses.begin = uses.empty() ? begin : std::min(uses.begin, begin);
      uses.end = uses.empty() ? end : std::max(uses.end, end);
      (written ? uses.writes : uses.reads).push_back(position);
    });
    ++position;
  }
}

bool DefUse::is_single_result(const View& view) const {
  return view.present() && !graph_.is_outside(view) && (*this)[view].writes.size() == 1;
}

std::optional<int> DefUse::definition(const View& view) const {
  if (!is_single_result(view)) return std::nullopt;
  const int position = (*this)[view].first_write();
  const auto is_exact = [&](const View& other, bool written) {
    return !written || buffer_of(other) != buffer_of(view) || is_same(other, view);
  };
  return list_[position].all_views(is_exact) ? std::optional(position) : std::nullopt;
}

std::optional<int> DefUse::private_definition(const View& view) const {
  return view.present() && graph_.is_temporary(view) && (*this)[view].reads.size() == 1 ? definition(view)
                                                                                        : std::nullopt;
}

bool DefUse::is_constant(const View& view) const {
  return !view.present() || graph_.info(view).role == BufferInfo::Role::constant ||
         (graph_.info(view).is_weight && (*this)[view].writes.empty());
}

int DefUse::version(const View& view, int position) const {
  return view.present() ? count_before((*this)[view].writes, position) : 0;
}

bool DefUse::is_used(const View& view, int from, int to) const {
  return view.present() && (is_written(view, from, to) ||
                            count_before((*this)[view].reads, from) != count_before((*this)[view].reads, to));
}

void Rewriter::commit() {
  if (std::ranges::none_of(edits_, [](const auto& edit) { return edit.has_value(); })) return;
  Instructions result;
  result.reserve(edits_.size());
  for (int position = 0; std::optional<Instructions>& edit : edits_) {
    if (edit) std::ranges::move(*edit, std::back_inserter(result));
    if (!edit) result.push_back(std::move(editable_.instructions[position]));
    ++position;
  }
  editable_.instructions = std::move(result);
}

}  // namespace spool::graph
