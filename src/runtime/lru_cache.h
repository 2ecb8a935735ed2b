#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "src/ir/cache_key.h"

namespace spool {

/// Keeps the most recently used values that are costly to make, such as the primitives of a library. Safe to use from
/// any thread.
template <class Cached>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// The value for a key; `make` returns it if it is not there.
  template <class Make>
  std::shared_ptr<const Cached> get(const CacheKey& key, Make make) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(key.bytes()); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->value;
    }
    entries_.push_front({key.bytes(), std::make_shared<const Cached>(make())});
    index_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return entries_.front().value;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Cached> value;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace spool
