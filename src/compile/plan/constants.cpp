#include "src/compile/plan/constants.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "src/compile/plan/memory_plan.h"

namespace spool::graph {

std::shared_ptr<SharedConstants> ConstantPool::find(const std::string& signature) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = by_signature_[signature];
  if (!entry.shared) entry.shared = std::make_shared<SharedConstants>();
  has_recent_ = entry.is_recent = true;
  return entry.shared;
}

void ConstantPool::start_call() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_recent_, false)) return;
  std::erase_if(by_signature_,
                [](const auto& each) { return !each.second.is_recent && each.second.shared.use_count() == 1; });
  for (auto& [signature, entry] : by_signature_) entry.is_recent = false;
}

void ConstantPool::clear() {
  const std::scoped_lock lock(mutex_);
  by_signature_.clear();
}

std::vector<Prologue> Prologue::of(const Graph& graph, const Trace& trace, ConstantPool& pool) {
  if (graph.prologue.empty()) return {};
  const DefUse own(graph, graph.prologue);
  const DefUse later(graph);

  // Each instruction is joined to those that write what it uses. A set is known by its first instruction.
  std::vector<int> leaders(graph.prologue.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](int position) {
    while (leaders[position] != position) position = leaders[position] = leaders[leaders[position]];
    return position;
  };
  for (int position = 0; position < std::ssize(leaders); ++position) {
    graph.prologue[position].for_each_view([&](const View& view, bool /*written*/) {
      if (graph.is_outside(view)) return;
      const auto [first, second] = std::minmax({leader_of(position), leader_of(own[view].first_write())});
      leaders[second] = first;
    });
  }

  std::vector<Prologue> all;
  std::vector<std::size_t> indices(leaders.size());
  for (int position = 0; position < std::ssize(leaders); ++position) {
    if (leader_of(position) == position) {
      indices[position] = all.size();
      all.push_back(Prologue(graph));
    }
    all[indices[leader_of(position)]].positions_.push_back(position);
  }
  for (Prologue& each : all) {
    each.shared_ = pool.find(each.list_operands(trace, own, later));
    for (const Result& result : each.results_) each.bytes_ += result.last_use < 0 ? result.bytes : 0;
  }
  return all;
}

// The signature numbers buffers and scalars in the order in which they turn up, so it does not depend on the rest of
// the graph. The weights' addresses tell layers of equal sizes apart.
std::string Prologue::list_operands(const Trace& trace, const DefUse& own, const DefUse& later) {
  SmallVector<int> buffers;
  CacheKey key;
  // Adds the place of a number in a list, and returns whether it is new there.
  const auto add_place = [&key](auto& list, int number) {
    const auto place = std::ranges::find(list, number) - list.begin();
    key.add(place);
    const bool is_new = place == std::ssize(list);
    if (is_new) list.push_back(number);
    return is_new;
  };
  const auto add_buffer = [&](int buffer) {
    if (!add_place(buffers, buffer)) return;
    if (graph_.buffers[buffer].role == BufferInfo::Role::outside) {
      key.add(trace.address(buffer));
      return sources_.push_back(buffer);
    }
    const bool is_kept = !later[buffer].empty() || std::ranges::count(graph_.must_be_finite, buffer, buffer_of) > 0;
    results_.push_back({buffer, aligned_begin(own[buffer]), own[buffer].end - aligned_begin(own[buffer]),
                        is_kept ? -1 : own[buffer].last()});
    key.add(is_kept);
  };
  const auto add_operand = [&](const View& view, ir::Access /*access*/) {
    key.add(view);
    if (view.present()) {
      key.add(offset_of(view));
      add_buffer(buffer_of(view));
    } else if (view.literal_slot >= 0) {
      add_place(scalars_, view.literal_slot);
    } else if (view.literal) {
      key.add(view.literal->as<double>());
    }
  };
  for (const int position : positions_) {
    const Instruction& instruction = graph_.prologue[position];
    key.add(&backend_of(instruction.device));
    instruction.kernel.for_each_operand(add_operand, &key);
  }
  key.add(tf32_mode());
  return key.bytes();
}

std::shared_ptr<const Constants> Prologue::bind(const Trace& trace, Bindings& bindings) const {
  const std::scoped_lock lock(shared_->mutex);
  std::shared_ptr<Constants>& latest = shared_->latest;
  if (!latest || !are_current(*latest, trace)) {
    // Unless another thread is still using them, they keep their addresses, which a captured graph has fixed.
    std::shared_ptr<Constants> next = latest.use_count() == 1 ? std::move(latest) : std::make_shared<Constants>();
    compute(*next, trace, bindings);
    latest = std::move(next);
  }
  for (std::size_t index = 0; index < results_.size(); ++index) {
    const Result& result = results_[index];
    if (result.last_use >= 0) continue;
    bindings.addresses[result.buffer] = latest->buffers[index].data() - result.begin;
    bindings.packs[result.buffer] = &latest->packs[index];
  }
  return latest;
}

bool Prologue::are_current(const Constants& constants, const Trace& trace) const {
  const auto is_same_source = [&](const Constants::Source& source, int buffer) {
    const Trace::Entry& entry = trace.entries()[buffer];
    return source.storage.lock() == entry.outside && source.version == entry.outside->version &&
           source.origin == entry.origin;
  };
  const auto is_same_scalar = [&](const Number& number, int slot) {
    return number.is_identical(trace.literals()[slot]);
  };
  return std::ranges::equal(constants.sources, sources_, is_same_source) &&
         std::ranges::equal(constants.scalars, scalars_, is_same_scalar);
}

void Prologue::compute(Constants& constants, const Trace& trace, Bindings& bindings) const {
  constants.sources.clear();
  for (const int buffer : sources_) {
    const Trace::Entry& entry = trace.entries()[buffer];
    constants.sources.push_back({entry.outside, entry.outside->version, entry.origin});
  }
  constants.scalars.clear();
  for (const int slot : scalars_) constants.scalars.push_back(trace.literals()[slot]);
  constants.packs.clear();
  constants.buffers.resize(results_.size());
  std::unordered_map<int, std::size_t> indices;
  for (const Result& result : results_) {
    indices.emplace(result.buffer, indices.size());
    constants.packs.emplace_back(result.bytes);
  }

  // What only the prologue reads has memory just for as long as it is needed.
  const Override no_workspaces(bindings.workspaces, {});
  for (const int position : positions_) {
    const Instruction& instruction = graph_.prologue[position];
    std::vector<std::size_t> ending;
    instruction.for_each_view([&](const View& view, bool /*written*/) {
      const auto found = indices.find(buffer_of(view));
      if (found == indices.end()) return;
      const Result& result = results_[found->second];
      Buffer& memory = constants.buffers[found->second];
      if (memory.data() == nullptr) memory = Buffer(backend_of(graph_.info(view).device).allocator(), result.bytes);
      bindings.addresses[result.buffer] = memory.data() - result.begin;
      if (result.last_use == position) ending.push_back(found->second);
    });
    Sequence one({&instruction, 1}, 0);
    one.bind(bindings);
    int done = 0;
    one.run(done);
    for (const std::size_t index : ending) constants.buffers[index] = Buffer();
  }

  constants.are_finite = std::ranges::all_of(graph_.must_be_finite, [&](const View& view) {
    if (!indices.contains(buffer_of(view))) return true;
    double value = 0;
    backend_of(graph_.info(view).device).download(bindings.addresses[buffer_of(view)], &value, sizeof(value));
    return std::isfinite(value);
  });
}

}  // namespace spool::graph
