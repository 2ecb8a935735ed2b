#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace spool {

/// Small blocks of host memory, from lists that each thread keeps of those that it has freed. Every op makes several
/// small objects, and a tape frees them by the thousand, which is malloc's slow case.
void* take_small_block(std::size_t bytes);
void recycle_small_block(void* block, std::size_t bytes) noexcept;

template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): containers also allocate pointers.
  T* allocate(std::size_t count) { return static_cast<T*>(take_small_block(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept {
    recycle_small_block(static_cast<void*>(block), count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const RecyclingAllocator&) const = default;
};

/// For lists that are usually short, and short-lived.
template <class T>
using SmallVector = std::vector<T, RecyclingAllocator<T>>;

template <class T, class... Arguments>
std::shared_ptr<T> make_recycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(RecyclingAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace spool
