#include "src/compile/plan/schedule.h"

#include <algorithm>
#include <utility>

namespace spool::graph {
namespace {

/// Finding dependencies takes time that grows with the square of this. A longer part stays on one stream.
constexpr int kMostBranched = 4000;

StreamPositions all_at(int position) {
  StreamPositions positions{};
  positions.fill(position);
  return positions;
}

std::vector<Schedule::Part> parts_of(const Instructions& list) {
  // A step that goes back and forth so often waits for its copies, not for its launches.
  constexpr int kMostInterruptions = 16;
  std::vector<Schedule::Part> parts;
  int interruptions = 0;
  for (int position = 0; position < std::ssize(list); ++position) {
    const bool is_captured = list[position].is_captured();
    const bool continues = position > 0 && parts.back().is_captured == is_captured &&
                           (!is_captured || list[position - 1].device == list[position].device);
    if (!continues && position > 0 && parts.back().is_captured && !list[position].kernel.is<ir::Collective>())
      ++interruptions;
    if (!continues) parts.push_back({position, position, is_captured});
    ++parts.back().end;
  }
  if (interruptions > kMostInterruptions) return {{0, static_cast<int>(list.size()), false}};
  return parts;
}

/// A kernel follows the latest one that it depends on, if that ends a stream, and otherwise takes the stream that has
/// been idle the longest.
int choose_stream(const StreamPositions& needs, const StreamPositions& tails) {
  const auto preference = [&](int stream) {
    return needs[stream] >= 0 && needs[stream] == tails[stream] ? std::pair(1, tails[stream])
                                                                : std::pair(0, -tails[stream]);
  };
  int chosen = 0;
  for (int stream = 1; stream < CapturedTask::kStreams; ++stream)
    chosen = preference(stream) > preference(chosen) ? stream : chosen;
  return chosen;
}

void branch(Schedule& schedule, const Instructions& list, const Schedule::Part& part) {
  std::vector<Footprint> kernels;
  StreamPositions tails = all_at(-1);
  for (int index = 0; index < part.end - part.begin; ++index) {
    kernels.emplace_back(list[part.begin + index].kernel);
    StreamPositions needs = dependencies_of_last(kernels, std::span(schedule.streams).subspan(part.begin));
    const int stream = schedule.streams[part.begin + index] = choose_stream(needs, tails);
    needs[stream] = std::exchange(tails[stream], index);
    StreamPositions& follows = schedule.follows[part.begin + index] = all_at(part.begin - 1);
    for (const int earlier : needs) {
      if (earlier >= 0)
        std::ranges::transform(follows, schedule.follows[part.begin + earlier], follows.begin(), std::ranges::max);
    }
    follows[stream] = part.begin + index;
  }
}

}  // namespace

Schedule::Schedule(const Instructions& instructions) : parts(parts_of(instructions)), streams(instructions.size()) {
  for (int position = 0; position < std::ssize(instructions); ++position) follows.push_back(all_at(position));
  for (const Part& part : parts) {
    if (part.is_captured && part.end - part.begin <= kMostBranched) branch(*this, instructions, part);
  }
}

Footprint::Footprint(const ir::Kernel& kernel, std::span<const std::byte> workspace) {
  kernel.for_each_operand([&](const View& view, ir::Access access) {
    if (view.present()) ranges_.push_back({view.data, view.data + span_bytes(view), access != ir::Access::read});
  });
  if (!workspace.empty()) ranges_.push_back({workspace.data(), workspace.data() + workspace.size(), true});
  static constexpr std::byte kTurn{};
  if (kernel.is<ir::RnnLayer>()) ranges_.push_back({&kTurn, &kTurn + 1, true});
}

bool Footprint::conflicts_with(const Footprint& other) const {
  return std::ranges::any_of(ranges_, [&](const Range& a) {
    return std::ranges::any_of(
        other.ranges_, [&](const Range& b) { return (a.written || b.written) && a.begin < b.end && b.begin < a.end; });
  });
}

StreamPositions dependencies_of_last(std::span<const Footprint> kernels, std::span<const int> streams) {
  StreamPositions needs = all_at(-1);
  for (int earlier = static_cast<int>(kernels.size()) - 2; earlier >= 0; --earlier) {
    int& need = needs[streams[earlier]];
    if (need < 0 && kernels[earlier].conflicts_with(kernels.back())) need = earlier;
  }
  return needs;
}

}  // namespace spool::graph
