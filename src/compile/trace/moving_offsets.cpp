#include "src/compile/trace/moving_offsets.h"

namespace spool::graph {
namespace {

constexpr std::size_t kMostRemembered = 64;

}  // namespace

bool MovingOffsets::generalize(Trace& trace) {
  const std::vector<Trace::Site>& sites = trace.sites();
  std::vector<int64_t> key = trace.key();
  std::vector<Operand> now;
  now.reserve(sites.size());
  for (const auto& [word, buffer] : sites) {
    now.push_back({key[word], key[word] + trace.entries()[buffer].origin});
    key[word] = 0;
  }
  const std::size_t hash = std::hash<std::string_view>()(bytes_of(key));
  if (seen_.size() == kMostRemembered && !seen_.contains(hash)) seen_.clear();
  const auto [found, is_new] = seen_.try_emplace(hash, now);
  std::vector<Operand>& first = found->second;
  if (is_new || first.size() != now.size()) return false;

  std::vector<bool> is_affected(trace.entries().size());
  for (std::size_t site = 0; site < sites.size(); ++site) {
    if (first[site].moves || first[site].offset != now[site].offset) is_affected[sites[site].buffer] = true;
  }
  std::vector<int> moving;
  for (int site = 0; site < std::ssize(sites); ++site) {
    first[site].moves |= is_affected[sites[site].buffer] && first[site].start != now[site].start;
    if (first[site].moves) moving.push_back(site);
  }
  trace.make_offsets_scalars(moving);
  return !moving.empty();
}

}  // namespace spool::graph
