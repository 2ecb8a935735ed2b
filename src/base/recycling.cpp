#include "src/base/recycling.h"

#include <array>

namespace spool {
namespace {

constexpr std::size_t kUnit = 64;
constexpr std::size_t kMostKeptBytes = std::size_t{8} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kClasses = 0;  // The sanitizer must see each block freed.
#else
constexpr std::size_t kClasses = 64;
#endif

struct FreeBlock {
  FreeBlock* next;
};

/// It has no destructor, so it can be used until the very end of its thread.
struct Lists {
  std::array<FreeBlock*, kClasses> heads;
  std::size_t room;  ///< For further bytes.
  bool has_started;
};

thread_local constinit Lists lists{};

struct Cleaner {
  ~Cleaner() {
    lists.room = 0;
    for (FreeBlock*& head : lists.heads) {
      while (head != nullptr) ::operator delete(std::exchange(head, head->next));
    }
  }
};

}  // namespace

void* take_small_block(std::size_t bytes) {
  const std::size_t size_class = (bytes - 1) / kUnit;
  if (size_class >= kClasses) return ::operator new(bytes);
  Lists& own = lists;
  if (FreeBlock* block = own.heads[size_class]) {
    own.heads[size_class] = block->next;
    own.room += (size_class + 1) * kUnit;
    return block;
  }
  if (!std::exchange(own.has_started, true)) {
    thread_local const Cleaner cleaner;
    own.room = kMostKeptBytes;
  }
  return ::operator new((size_class + 1) * kUnit);
}

void recycle_small_block(void* block, std::size_t bytes) noexcept {
  const std::size_t size_class = (bytes - 1) / kUnit;
  Lists& own = lists;
  if (size_class >= kClasses || own.room < (size_class + 1) * kUnit) return ::operator delete(block);
  own.room -= (size_class + 1) * kUnit;
  own.heads[size_class] = new (block) FreeBlock{own.heads[size_class]};
}

}  // namespace spool
