#include "src/compile/plan/frame.h"

#include <algorithm>

namespace spool::graph {

Frame::Frame(const Graph& graph, const Schedule& schedule) : graph_(graph), schedule_(schedule) {
  for (const auto& [begin, end, is_captured] : schedule.parts)
    parts_.emplace_back(std::span(graph.instructions).subspan(begin, end - begin), begin);
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    if (graph.buffers[buffer].is_lasting()) lasting_.push_back(buffer);
  }
  for (const Instruction& each : graph.instructions) {
    if (each.packing.owner == Packing::Owner::buffer && graph.is_outside(*each.kernel.weight()))
      packed_.push_back(buffer_of(*each.kernel.weight()));
  }
  bindings_.addresses.resize(graph.buffers.size());
  bindings_.packs.resize(graph.buffers.size());
}

Bindings& Frame::bind(const Trace& trace, const std::shared_ptr<const MemoryPlan>& memory) {
  if (memory != memory_) adopt(memory);
  while (arenas_.size() < memory->arenas.size()) {
    const auto& [device, bytes] = memory->arenas[arenas_.size()];
    arenas_.emplace_back(backend_of(device).allocator(), bytes);
  }
  if (!std::ranges::equal(arenas_, arena_addresses_, {}, &Buffer::data)) place_temporaries();

  for (const int buffer : lasting_) bindings_.addresses[buffer] = trace.address(buffer);
  for (const int buffer : packed_) {
    Storage& storage = *trace.lasting(buffer);
    bindings_.packs[buffer] = &storage.packs.get(storage.bytes);
  }
  bindings_.scalars.clear();
  for (const Number& number : trace.literals()) bindings_.scalars.push_back({number, nullptr, number.dtype()});
  return bindings_;
}

// A plan's memory changes once, when its workspaces have been measured. Only then can its kernels be captured.
void Frame::adopt(const std::shared_ptr<const MemoryPlan>& memory) {
  memory_ = memory;
  arenas_.clear();
  arena_addresses_.clear();

  replays_ = schedule_.has_captures() && !memory->workspaces.empty();
  if (!replays_) return;
  const DefUse uses(graph_);
  for (std::size_t index = 0; const Schedule::Part& part : schedule_.parts) {
    Part& own = parts_[index++];
    if (part.is_captured) own.replay.emplace(graph_, uses, schedule_, part, own.sequence);
  }
}

void Frame::place_temporaries() {
  arena_addresses_.clear();
  for (const Buffer& arena : arenas_) arena_addresses_.push_back(arena.data());
  for (int buffer = 0; const auto& [arena, offset] : memory_->buffers) {
    if (arena >= 0) bindings_.addresses[buffer] = arena_addresses_[arena] + offset;
    ++buffer;
  }
  bindings_.workspaces.clear();
  for (const auto& [arena, offset] : memory_->workspaces) {
    const std::size_t bytes = memory_->workspace_bytes[bindings_.workspaces.size()];
    bindings_.workspaces.emplace_back(arena >= 0 ? arena_addresses_[arena] + offset : nullptr, bytes);
  }
}

void Frame::run(int& done) {
  for (auto& [sequence, replay] : parts_) {
    if (replay) {
      replay->run(bindings_, done);
    } else {
      sequence.bind(bindings_);
      sequence.run(done);
    }
  }
}

void Frame::rest() {
  if (!replays_) arenas_.clear();
}

std::vector<std::size_t> Frame::workspace_bytes() const {
  std::vector<std::size_t> all;
  for (const Part& part : parts_) {
    for (int index = 0; index < part.sequence.size(); ++index) all.push_back(part.sequence.needed_bytes(index));
  }
  return all;
}

std::size_t Frame::kept_bytes() const {
  if (!replays_) return 0;
  std::size_t bytes = memory_->bytes();
  for (const Part& part : parts_) bytes += part.replay ? part.replay->bytes() : 0;
  return bytes;
}

bool Frame::is_one_launch() const {
  const auto is_launched = [](const Part& part) { return part.replay && part.replay->is_captured(); };
  return std::ranges::count(schedule_.parts, true, &Schedule::Part::is_captured) == 1 &&
         std::ranges::any_of(parts_, is_launched);
}

std::string Frame::capture_problems() const {
  std::string text;
  for (const Part& part : parts_) {
    if (part.replay && !part.replay->problem().empty())
      text += fmt::format("not launched as a graph: {}\n", part.replay->problem());
  }
  return text;
}

}  // namespace spool::graph
