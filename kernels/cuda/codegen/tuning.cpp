#include "kernels/cuda/codegen/tuning.h"

#include <charconv>
#include <limits>
#include <string>

#include "kernels/cuda/codegen/disk_cache.h"

namespace spool::cuda {

std::optional<int> choose_fastest(std::string_view key, const Candidates& candidates) {
  const bool is_timed = candidates.most_timed > 1;
  const CacheEntry entry("choices", key);
  if (const std::optional<std::string> text = is_timed ? entry.read() : std::nullopt) {
    int kept = -1;
    std::from_chars(text->data(), text->data() + text->size(), kept);
    if (kept >= 0 && kept < candidates.count && candidates.works(kept)) return kept;
  }
  std::optional<int> best;
  float best_time = std::numeric_limits<float>::infinity();
  for (int candidate = 0, timed = 0; candidate < candidates.count && timed < candidates.most_timed; ++candidate) {
    if (!candidates.works(candidate)) continue;
    if (!is_timed) return candidate;
    ++timed;
    if (const float time = candidates.milliseconds(candidate); time < best_time) {
      best = candidate;
      best_time = time;
    }
  }
  if (best) entry.write(std::to_string(*best));
  return best;
}

}  // namespace spool::cuda
