#include "src/runtime/segments.h"

#include <vector>

namespace spool {

void Segments::add(void* segment, std::size_t bytes) {
  segments_.emplace(static_cast<std::byte*>(segment), bytes);
  add_free(static_cast<std::byte*>(segment), bytes);
}

void* Segments::take(std::size_t bytes) {
  const auto best = free_by_size_.lower_bound({bytes, nullptr});
  if (best == free_by_size_.end()) return nullptr;
  std::byte* start = best->second;
  add_free(start + bytes, remove_free(start) - bytes);
  return start;
}

void Segments::give_back(void* block, std::size_t bytes) {
  auto* start = static_cast<std::byte*>(block);
  if (free_.contains(start + bytes) && !segments_.contains(start + bytes)) bytes += remove_free(start + bytes);
  if (auto before = free_.lower_bound(start); before != free_.begin() && !segments_.contains(start)) {
    if (--before; before->first + before->second == start) {
      start = before->first;
      bytes += remove_free(start);
    }
  }
  add_free(start, bytes);
}

std::size_t Segments::release_free(bool cuts, const Release& release) {
  std::size_t released = 0;
  for (const auto& [start, bytes] : std::vector(free_.begin(), free_.end())) {
    const auto [segment, size] = *std::prev(segments_.upper_bound(start));
    const std::size_t offset = start - segment;
    const std::size_t first = (offset + kPage - 1) / kPage * kPage;
    const std::size_t end = (offset + bytes) / kPage * kPage;
    if (cuts ? first >= end : bytes < size) continue;
    remove_free(start);
    add_free(start, first - offset);
    add_free(segment + end, offset + bytes - end);
    segments_.erase(segment);
    if (first > 0) segments_.emplace(segment, first);
    if (end < size) segments_.emplace(segment + end, size - end);
    release(segment + first, end - first);
    released += end - first;
  }
  return released;
}

void Segments::add_free(std::byte* start, std::size_t bytes) {
  if (bytes == 0) return;
  free_.emplace(start, bytes);
  free_by_size_.emplace(bytes, start);
}

std::size_t Segments::remove_free(std::byte* start) {
  const std::size_t bytes = free_.extract(start).mapped();
  free_by_size_.erase({bytes, start});
  return bytes;
}

}  // namespace spool
