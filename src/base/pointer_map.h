#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/base/recycling.h"

namespace spool {

/// From addresses to indices, in one block of memory. The tape and the trace fill one at every step, where the nodes of
/// a standard map cost as much as a small op.
class PointerMap {
 public:
  /// -1 if it is not there.
  int find(const void* key) const { return count_ == 0 ? -1 : entries_[position_of(key)].value; }

  /// A new entry is -1, and must be given another value. The key must not be null.
  int& operator[](const void* key) {
    if (2 * count_ >= entries_.size()) grow();
    Entry& entry = entries_[position_of(key)];
    if (std::exchange(entry.key, key) == nullptr) ++count_;
    return entry.value;
  }

  void clear() {
    entries_.clear();
    count_ = 0;
  }

 private:
  struct Entry {
    const void* key = nullptr;
    int value = -1;
  };

  std::size_t position_of(const void* key) const {
    const std::size_t mask = entries_.size() - 1;
    std::size_t position = std::bit_cast<std::uintptr_t>(key) * 0x9E3779B97F4A7C15U >> 32 & mask;
    while (entries_[position].key != key && entries_[position].key != nullptr) position = (position + 1) & mask;
    return position;
  }

  void grow() {
    const auto old = std::exchange(entries_, SmallVector<Entry>(entries_.empty() ? 64 : 4 * entries_.size()));
    for (const Entry& entry : old) {
      if (entry.key != nullptr) entries_[position_of(entry.key)] = entry;
    }
  }

  SmallVector<Entry> entries_;
  std::size_t count_ = 0;
};

}  // namespace spool
