#pragma once

#include <cstdint>
#include <exception>

#include "spool/nn/key_value_cache.h"

namespace spool::nn {

/// Takes back what is added to a cache in its scope, if an exception ends that. The cache may be null.
class CacheGuard {
 public:
  explicit CacheGuard(KeyValueCache* cache) : cache_(cache), size_(cache != nullptr ? cache->size() : 0) {}
  ~CacheGuard() {
    if (cache_ != nullptr && std::uncaught_exceptions() > exceptions_) cache_->truncate(size_);
  }
  CacheGuard(const CacheGuard&) = delete;
  CacheGuard& operator=(const CacheGuard&) = delete;

 private:
  KeyValueCache* cache_;
  std::int64_t size_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace spool::nn
