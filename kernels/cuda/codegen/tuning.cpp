#include "kernels/cuda/codegen/tuning.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "kernels/cuda/codegen/disk_cache.h"
#include "spool/error.h"

namespace spool::cuda {

std::optional<int> choose_fastest(std::string_view key, const Candidates& candidates) {
  const bool is_timed = candidates.most_timed > 1;
  const CacheEntry entry("checked-choices", key);
  if (const std::optional<std::string> text = is_timed ? entry.read() : std::nullopt) {
    int kept = -1;
    std::from_chars(text->data(), text->data() + text->size(), kept);
    if (kept >= 0 && kept < candidates.count && candidates.works(kept)) return kept;
  }
  std::vector<std::pair<float, int>> times;
  for (int candidate = 0; candidate < candidates.count && std::ssize(times) < candidates.most_timed; ++candidate) {
    if (!candidates.works(candidate)) continue;
    if (!is_timed) return candidate;
    times.emplace_back(candidates.milliseconds(candidate), candidate);
  }
  if (times.empty()) return std::nullopt;
  const int plain = times.front().second;
  std::ranges::sort(times);
  try {
    const auto is_right = [&](int candidate) { return candidate == plain || candidates.agrees(candidate, plain); };
    const int best = std::ranges::find_if(times, is_right, &std::pair<float, int>::second)->second;
    entry.write(std::to_string(best));
    return best;
  } catch (const OutOfMemory&) {
    return plain;  // A later process may have room to compare them.
  }
}

}  // namespace spool::cuda
