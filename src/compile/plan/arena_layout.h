#pragma once

#include <map>
#include <optional>
#include <vector>

#include "src/compile/plan/schedule.h"

namespace spool::graph {

/// Lays out the blocks of an arena that grows as needed, in the order of a plan's instructions.
///
/// If an instruction took a block that another stream may still be using, it would have to wait for that stream. Such
/// blocks are therefore passed over, for as long as the arena stays within a budget.
class ArenaLayout {
 public:
  explicit ArenaLayout(int64_t budget = 0) : budget_(budget) {}

  /// The offset of a block for an instruction that follows these positions.
  int64_t take(int64_t bytes, const StreamPositions& follows);

  /// `users` are the last instructions on each stream that have used it.
  void give_back(int64_t offset, int64_t bytes, const StreamPositions& users);

  int64_t size() const { return size_; }

 private:
  struct Released {
    int64_t offset;
    int64_t bytes;
    StreamPositions users;
  };

  std::optional<int64_t> take_released(int64_t bytes, const StreamPositions& follows);
  std::optional<int64_t> take_gap(int64_t bytes);
  void add_gap(int64_t offset, int64_t bytes);

  int64_t budget_;
  int64_t size_ = 0;
  std::map<int64_t, int64_t> gaps_;  ///< Free for any instruction, by offset.
  std::vector<Released> released_;   ///< The oldest first.
};

/// Whether all the users are done by the time that an instruction which follows these positions starts.
bool are_done(const StreamPositions& users, const StreamPositions& follows);

}  // namespace spool::graph
