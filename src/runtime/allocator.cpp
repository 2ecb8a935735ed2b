#include "src/runtime/allocator.h"

#include <algorithm>
#include <bit>

#include "src/base/error.h"

namespace spool {
namespace {

constexpr std::size_t kUnit = 64;
constexpr std::size_t kLargestBlock = std::size_t{1} << 60;

// A steady step needs the peak of each size class, which can add up to well over the overall peak. Beyond this, cached
// blocks are left-overs of shapes that have gone.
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

}  // namespace

void* Allocator::allocate(std::size_t bytes) {
  if (bytes > kLargestBlock) fail_for_memory(system_.name, bytes, stats().used_bytes);
  const int index = class_of(bytes);
  const std::size_t size = size_of_class(index);
  const std::scoped_lock lock(mutex_);
  SizeClass& size_class = classes_[index];
  size_class.last_request = ++requests_;
  void* block = nullptr;
  if (size_class.blocks.empty()) {
    block = allocate_from_system(size);
  } else {
    block = size_class.blocks.back();
    size_class.blocks.pop_back();
  }
  stats_.used_bytes += size;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.used_bytes);
  most_used_bytes_ = std::max(most_used_bytes_, stats_.used_bytes);
  return block;
}

void Allocator::free(void* block, std::size_t bytes) {
  const int index = class_of(bytes);
  const std::scoped_lock lock(mutex_);
  classes_[index].blocks.push_back(block);
  stats_.used_bytes -= size_of_class(index);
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

void* Allocator::allocate_from_system(std::size_t bytes) {
  trim(kReservedPerPeakByte * most_used_bytes_ + kAlwaysReservable);
  void* block = system_.allocate(bytes);
  if (block == nullptr) {
    trim(0);
    block = system_.allocate(bytes);
  }
  if (block == nullptr) fail_for_memory(system_.name, bytes, stats_.used_bytes);
  stats_.reserved_bytes += bytes;
  ++stats_.system_allocations;
  return block;
}

// Frees cached blocks, starting with the class that has been out of demand the longest.
void Allocator::trim(std::size_t reserved_limit) {
  while (stats_.reserved_bytes > std::max(reserved_limit, stats_.used_bytes)) {
    SizeClass& stalest = *std::ranges::min_element(
        classes_, {}, [](const SizeClass& each) { return std::pair(each.blocks.empty(), each.last_request); });
    system_.free(stalest.blocks.back());
    stalest.blocks.pop_back();
    stats_.reserved_bytes -= size_of_class(static_cast<int>(&stalest - classes_.data()));
  }
}

}  // namespace spool
