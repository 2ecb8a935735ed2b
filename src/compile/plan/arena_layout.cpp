#include "src/compile/plan/arena_layout.h"

#include <algorithm>
#include <functional>

namespace spool::graph {

int64_t ArenaLayout::take(int64_t bytes, const StreamPositions& follows) {
  if (const std::optional<int64_t> offset = take_released(bytes, follows)) return *offset;
  std::optional<int64_t> gap = take_gap(bytes);
  for (; !gap && size_ + bytes > budget_ && !released_.empty(); gap = take_gap(bytes)) {
    add_gap(released_.front().offset, released_.front().bytes);
    released_.erase(released_.begin());
  }
  if (gap) return *gap;
  const bool ends_in_gap = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
  const int64_t offset = ends_in_gap ? gaps_.extract(std::prev(gaps_.end())).key() : size_;
  size_ = offset + bytes;
  return offset;
}

void ArenaLayout::give_back(int64_t offset, int64_t bytes, const StreamPositions& users) {
  constexpr std::size_t kMostReleased = 4096;
  if (budget_ == 0 || released_.size() == kMostReleased) return add_gap(offset, bytes);
  released_.push_back({offset, bytes, users});
}

std::optional<int64_t> ArenaLayout::take_released(int64_t bytes, const StreamPositions& follows) {
  auto best = released_.end();
  for (auto each = released_.begin(); each != released_.end(); ++each) {
    if (each->bytes >= bytes && (best == released_.end() || each->bytes < best->bytes) &&
        are_done(each->users, follows))
      best = each;
  }
  if (best == released_.end()) return std::nullopt;
  const int64_t offset = best->offset;
  best->offset += bytes;
  best->bytes -= bytes;
  if (best->bytes == 0) released_.erase(best);
  return offset;
}

// The smallest gap that fits.
std::optional<int64_t> ArenaLayout::take_gap(int64_t bytes) {
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end()) return std::nullopt;
  const auto [offset, size] = *best;
  gaps_.erase(best);
  if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
  return offset;
}

void ArenaLayout::add_gap(int64_t offset, int64_t bytes) {
  if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
  const auto after = gaps_.lower_bound(offset);
  if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
    std::prev(after)->second += bytes;
  } else {
    gaps_.emplace(offset, bytes);
  }
}

bool are_done(const StreamPositions& users, const StreamPositions& follows) {
  return std::ranges::equal(users, follows, std::less_equal());
}

}  // namespace spool::graph
