#include "src/runtime/allocator.h"

#include <algorithm>
#include <bit>

#include "src/base/error.h"

namespace spool {
namespace {

constexpr std::size_t kUnit = 64;
constexpr std::size_t kLargestSmallBlock = std::size_t{64} << 10;
constexpr std::size_t kLargeUnit = 512;
constexpr std::size_t kLargestBlock = std::size_t{1} << 60;

// A steady step needs the peak of each size class, which can add up to well over the overall peak. Beyond this, what is
// cached is left over from shapes that have gone.
constexpr std::size_t kReservedPerPeakByte = 3;
constexpr std::size_t kAlwaysReservable = std::size_t{64} << 20;

// Classes are multiples of 64 bytes with four significant bits, so that less than an eighth of a block is wasted.
int class_of(std::size_t bytes) {
  const std::size_t last_unit = (std::max(bytes, kUnit) - 1) / kUnit;
  const int shift = std::max(static_cast<int>(std::bit_width(last_unit)) - 4, 0);
  return shift * 8 + static_cast<int>(last_unit >> shift);
}

std::size_t size_of_class(int index) {
  const int shift = std::max(index / 8 - 1, 0);
  return (static_cast<std::size_t>(index - shift * 8 + 1) << shift) * kUnit;
}

std::size_t rounded_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::size_t block_size(std::size_t bytes) {
  return bytes <= kLargestSmallBlock ? size_of_class(class_of(bytes)) : rounded_up(bytes, kLargeUnit);
}

}  // namespace

void* Allocator::allocate(std::size_t bytes) {
  if (bytes > kLargestBlock) fail_for_memory(system_.name, bytes, stats().used_bytes);
  const std::size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  void* block = bytes <= kLargestSmallBlock ? take_small(class_of(bytes)) : take_large(size);
  stats_.used_bytes += size;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.used_bytes);
  most_used_bytes_ = std::max(most_used_bytes_, stats_.used_bytes);
  return block;
}

void Allocator::free(void* block, std::size_t bytes) {
  const std::size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  bytes <= kLargestSmallBlock ? classes_[class_of(bytes)].blocks.push_back(block) : segments_.give_back(block, size);
  stats_.used_bytes -= size;
}

void Allocator::empty_cache() {
  const std::scoped_lock lock(mutex_);
  trim(0);
}

void Allocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_bytes = stats_.used_bytes;
}

MemoryStats Allocator::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void* Allocator::take_small(int size_class) {
  auto& [blocks, last_request] = classes_[size_class];
  last_request = ++requests_;
  if (blocks.empty()) return allocate_from_system(size_of_class(size_class), size_of_class(size_class)).first;
  void* block = blocks.back();
  blocks.pop_back();
  return block;
}

// The idle segments have proved too small, so one segment takes the place of them all. A step that repeats thus ends up
// with a few segments that hold it, and a tensor that keeps growing gets some room to grow.
void* Allocator::take_large(std::size_t bytes) {
  if (void* block = segments_.take(bytes)) return block;
  constexpr std::size_t kMostToShare = std::size_t{32} << 20;
  // A block as large as a plan's arena must not leave its predecessor behind, held by some small tensor.
  const bool cuts = system_.frees_pages && bytes >= stats_.reserved_bytes / 8;
  const std::size_t released = segments_.release_free(cuts, system_.free);
  stats_.reserved_bytes -= released;
  const std::size_t to_share = 2 * bytes < kMostToShare ? std::min(stats_.reserved_bytes / 16, kMostToShare) : 0;
  const std::size_t wanted = std::max(std::max(bytes, released) + std::min(bytes, released) / 8, to_share);
  const auto [segment, size] =
      allocate_from_system(rounded_up(wanted, Segments::kPage), rounded_up(bytes, Segments::kPage));
  segments_.add(segment, size);
  return segments_.take(bytes);
}

std::pair<void*, std::size_t> Allocator::allocate_from_system(std::size_t wanted, std::size_t needed) {
  trim(kReservedPerPeakByte * most_used_bytes_ + kAlwaysReservable);
  void* block = system_.allocate(wanted);
  if (block == nullptr) {
    trim(0);
    block = system_.allocate(wanted = needed);
  }
  if (block == nullptr) fail_for_memory(system_.name, needed, stats_.used_bytes);
  stats_.reserved_bytes += wanted;
  ++stats_.system_allocations;
  return {block, wanted};
}

// Of the small blocks, those of the class that has been out of demand the longest go first.
void Allocator::trim(std::size_t reserved_limit) {
  if (stats_.reserved_bytes > reserved_limit)
    stats_.reserved_bytes -= segments_.release_free(system_.frees_pages, system_.free);
  while (stats_.reserved_bytes > reserved_limit) {
    SizeClass& stalest = *std::ranges::min_element(
        classes_, {}, [](const SizeClass& each) { return std::pair(each.blocks.empty(), each.last_request); });
    if (stalest.blocks.empty()) return;
    const std::size_t size = size_of_class(static_cast<int>(&stalest - classes_.data()));
    system_.free(stalest.blocks.back(), size);
    stalest.blocks.pop_back();
    stats_.reserved_bytes -= size;
  }
}

}  // namespace spool
