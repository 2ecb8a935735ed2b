#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "spool/device.h"
#include "src/runtime/segments.h"

namespace spool {

/// Keeps a device's freed memory for reuse. Small blocks are kept by size class, and the one freed last goes out first,
/// since it is the most likely to be in cache. Large ones are split and merged, so that they serve any size. Safe to
/// use from any thread.
class Allocator {
 public:
  struct System {
    std::string name;
    std::function<void*(std::size_t)> allocate;  ///< Returns null when memory has run out.
    Segments::Release free;
    bool frees_pages = false;  ///< It takes back any whole pages of a segment.
  };

  explicit Allocator(System system) : system_(std::move(system)) {}
  ~Allocator() { trim(0); }
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  /// Never null. Throws if the system has no memory left even after the cache is given back.
  void* allocate(std::size_t bytes);
  void free(void* block, std::size_t bytes);

  void empty_cache();
  MemoryStats stats() const;
  void reset_peak();

 private:
  struct SizeClass {
    std::vector<void*> blocks;
    std::uint64_t last_request = 0;
  };

  void* take_small(int size_class);
  void* take_large(std::size_t bytes);
  /// Asks for `wanted` bytes or, if memory is short, for `needed`. Returns the block and its size.
  std::pair<void*, std::size_t> allocate_from_system(std::size_t wanted, std::size_t needed);
  void trim(std::size_t reserved_limit);

  System system_;
  mutable std::mutex mutex_;
  std::array<SizeClass, 64> classes_;
  Segments segments_;
  std::uint64_t requests_ = 0;
  MemoryStats stats_;
  std::size_t most_used_bytes_ = 0;  ///< The peak that no reset has lowered, by which the cache is limited.
};

/// Owns one block of an allocator.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Allocator& allocator, std::size_t bytes)
      : allocator_(&allocator), data_(static_cast<std::byte*>(allocator.allocate(bytes))), bytes_(bytes) {}
  /// Memory that is someone else's to free.
  explicit Buffer(void* borrowed) : data_(static_cast<std::byte*>(borrowed)) {}
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer() {
    if (allocator_ != nullptr) allocator_->free(data_, bytes_);
  }

  std::byte* data() const { return data_; }

 private:
  Allocator* allocator_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace spool
