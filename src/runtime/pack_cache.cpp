#include "src/runtime/pack_cache.h"

namespace spool {

// Winograd's larger transform alone takes four times the weight, and padding can multiply a small one.
PackCache::PackCache(std::size_t block_bytes) : most_bytes_(8 * block_bytes + (std::size_t{1} << 20)) {}

std::shared_ptr<const Buffer> PackCache::get(const View& weight, std::uint64_t layout, std::size_t bytes,
                                             const std::function<Buffer()>& pack) {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.layout == layout && is_same(entry.weight, weight)) return entry.copy;
  }
  while (!entries_.empty() && bytes_ + bytes > most_bytes_) {
    bytes_ -= entries_.front().bytes;
    entries_.erase(entries_.begin());
  }
  entries_.push_back({weight, layout, bytes, std::make_shared<const Buffer>(pack())});
  bytes_ += bytes;
  return entries_.back().copy;
}

void PackCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  bytes_ = 0;
}

}  // namespace spool
