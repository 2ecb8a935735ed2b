#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <utility>

namespace spool {

/// Large blocks of a device's memory, cut from the segments that the system gave. A request takes the start of the
/// smallest free range that fits, and a freed block merges with its free neighbours in the same segment.
class Segments {
 public:
  /// A segment's size is a multiple of this.
  static constexpr std::size_t kPage = std::size_t{2} << 20;

  using Release = std::function<void(void*, std::size_t)>;

  void add(void* segment, std::size_t bytes);

  /// Null if no free range is large enough.
  void* take(std::size_t bytes);
  void give_back(void* block, std::size_t bytes);

  /// Gives up the segments that are not in use and, with `cuts`, the free pages of the others. Returns their bytes.
  std::size_t release_free(bool cuts, const Release& release);

 private:
  void add_free(std::byte* start, std::size_t bytes);
  std::size_t remove_free(std::byte* start);

  std::map<std::byte*, std::size_t> segments_;  ///< Sizes by address, as is the next.
  std::map<std::byte*, std::size_t> free_;
  std::set<std::pair<std::size_t, std::byte*>> free_by_size_;
};

}  // namespace spool
