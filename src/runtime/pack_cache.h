#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "src/ir/view.h"
#include "src/runtime/allocator.h"

namespace spool {

/// Copies of the weights in one block of memory, in the layouts that kernels read fastest. Whoever owns the block owns
/// this, and clears it when the block is written. So one copy serves every plan, batch size and thread.
class PackCache {
 public:
  /// The oldest copies are dropped once they take several times the block's bytes.
  explicit PackCache(std::size_t block_bytes);

  /// The copy of `weight` in the layout of this number. `pack` makes it if there is none.
  std::shared_ptr<const Buffer> get(const View& weight, std::uint64_t layout, std::size_t bytes,
                                    const std::function<Buffer()>& pack);

  void clear();

 private:
  struct Entry {
    View weight;
    std::uint64_t layout;
    std::size_t bytes;
    std::shared_ptr<const Buffer> copy;
  };

  std::size_t most_bytes_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::size_t bytes_ = 0;
};

}  // namespace spool
