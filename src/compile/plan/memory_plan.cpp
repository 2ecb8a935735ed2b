#include "src/compile/plan/memory_plan.h"

#include <algorithm>
#include <map>
#include <optional>

namespace spool::graph {
namespace {

/// The gaps of an arena that grows as needed.
class FreeList {
 public:
  /// The smallest gap that fits, or else the end.
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      const bool ends_in_gap = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
      const int64_t offset = ends_in_gap ? gaps_.extract(std::prev(gaps_.end())).key() : size_;
      size_ = offset + bytes;
      return offset;
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    const auto after = gaps_.lower_bound(offset);
    if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      std::prev(after)->second += bytes;
    } else {
      gaps_.emplace(offset, bytes);
    }
  }

  int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> gaps_;
  int64_t size_ = 0;
};

class Planner {
 public:
  explicit Planner(const Graph& graph) : graph_(graph), usage_(graph.usage()), owns_memory_(graph.buffers.size()) {
    plan_.places.resize(graph.buffers.size());
  }

  MemoryPlan run() {
    for (int position = 0; const Instruction& instruction : graph_.instructions) {
      instruction.for_each_view([&](const View& view, bool written) {
        if (graph_.is_temporary(view) && plan_.places[buffer_of(view)].arena < 0) {
          assign(buffer_of(view), written ? replaceable_input(instruction, position, view) : std::nullopt);
        }
      });
      instruction.for_each_view([&](const View& view, bool) {
        if (usage_[buffer_of(view)].last_use == position) release(buffer_of(view));
      });
      ++position;
    }
    for (std::size_t arena = 0; arena < gaps_.size(); ++arena) plan_.arenas[arena].bytes = gaps_[arena].size();
    return std::move(plan_);
  }

 private:
  int64_t bytes_of(int buffer) const {
    return std::max<int64_t>(ceil_div(usage_[buffer].end - aligned_begin(usage_[buffer]), kAlignment), 1) * kAlignment;
  }

  /// A program can write over an input that it is the last to read, which saves bringing other memory into cache.
  std::optional<int> replaceable_input(const Instruction& instruction, int position, const View& output) const {
    if (!instruction.program || output.shape != instruction.shape ||
        &output - instruction.outputs.data() >= instruction.stored_outputs) {
      return std::nullopt;
    }
    const auto is_only_view = [&](const View& view) {
      bool only = true;
      instruction.for_each_view(
          [&](const View& other, bool) { only = only && (&other == &view || buffer_of(other) != buffer_of(view)); });
      return only;
    };
    const Usage& own = usage_[buffer_of(output)];
    for (const View& input : instruction.inputs) {
      if (!input.present() || !owns_memory_[buffer_of(input)]) continue;
      const Usage& usage = usage_[buffer_of(input)];
      if (usage.last_use == position && usage.begin == own.begin && usage.end == own.end &&
          offset_of(input) == offset_of(output) &&
          is_same(input, {input.data, output.dtype, output.shape, output.strides}) && is_only_view(input) &&
          is_only_view(output)) {
        return buffer_of(input);
      }
    }
    return std::nullopt;
  }

  void assign(int buffer, std::optional<int> heir_of) {
    owns_memory_[buffer] = true;
    if (heir_of) {
      plan_.places[buffer] = plan_.places[*heir_of];
      owns_memory_[*heir_of] = false;
      return;
    }
    const Device device = graph_.buffers[buffer].device;
    const auto arena = std::ranges::find(plan_.arenas, device, &MemoryPlan::Arena::device) - plan_.arenas.begin();
    if (arena == std::ssize(plan_.arenas)) {
      plan_.arenas.push_back({device});
      gaps_.emplace_back();
    }
    plan_.places[buffer] = {static_cast<int>(arena),
                            gaps_[arena].take(bytes_of(buffer)) - aligned_begin(usage_[buffer])};
  }

  void release(int buffer) {
    if (!owns_memory_[buffer]) return;
    owns_memory_[buffer] = false;
    const auto [arena, offset] = plan_.places[buffer];
    gaps_[arena].give_back(offset + aligned_begin(usage_[buffer]), bytes_of(buffer));
  }

  const Graph& graph_;
  std::vector<Usage> usage_;
  std::vector<bool> owns_memory_;
  std::vector<FreeList> gaps_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph) { return Planner(graph).run(); }

}  // namespace spool::graph
