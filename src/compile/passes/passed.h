#pragma once

#include <unordered_set>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// For a pass that draws later instructions up to a group: the buffers of those that they have to move past.
class Passed {
 public:
  void add(const Instruction& instruction) {
    instruction.for_each_view(
        [&](const View& view, bool written) { (written ? written_ : read_).insert(buffer_of(view)); });
    ++count_;
  }

  bool let_through(const Instruction& instruction) const {
    return instruction.all_views([&](const View& view, bool written) {
      return !written_.contains(buffer_of(view)) && !(written && read_.contains(buffer_of(view)));
    });
  }

  /// Results that are made earlier live longer, so none is drawn past many instructions.
  bool are_few() const { return count_ <= 12; }

 private:
  std::unordered_set<int> read_;
  std::unordered_set<int> written_;
  int count_ = 0;
};

}  // namespace spool::graph
