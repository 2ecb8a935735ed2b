#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>

#include "src/ir/view.h"

namespace spool {

/// The bytes that identify a plan.
class CacheKey {
 public:
  template <class... Parts>
  explicit CacheKey(const Parts&... parts) {
    bytes_.reserve(256);
    (add(parts), ...);
  }

  template <class T>
    requires std::has_unique_object_representations_v<T>
  void add(const T& part) {
    bytes_.append(reinterpret_cast<const char*>(&part), sizeof(part));
  }

  /// Adds a view's layout, not its address.
  void add(const View& view) {
    add(view.dtype);
    add(view.shape.size());
    for (int axis = 0; axis < view.shape.size(); ++axis) add(std::array{view.shape[axis], view.strides[axis]});
  }

  void add_text(std::string_view text) { bytes_ += text; }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Keeps the most recently used plans of a vendor library. Safe to use from any thread.
template <class Plan>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// The plan for a key; `make` returns it if it is not there.
  template <class Make>
  std::shared_ptr<const Plan> get(const CacheKey& key, Make make) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(key.bytes()); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->plan;
    }
    entries_.push_front({key.bytes(), std::make_shared<const Plan>(make())});
    index_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return entries_.front().plan;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Plan> plan;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace spool
