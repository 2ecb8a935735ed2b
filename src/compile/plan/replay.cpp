#include "src/compile/plan/replay.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "src/compile/plan/memory_plan.h"
#include "src/dispatch/profile_mode.h"

namespace spool::graph {
namespace {

/// A buffer that moves once, as a weight does when it is replaced, is not worth copying at every launch.
constexpr int kMovesBeforeStaging = 2;

/// Another thread that waits for the whole device spoils a capture, so one failure need not be the last word.
constexpr int kCaptureAttempts = 2;

}  // namespace

Replay::Replay(const Graph& graph, const DefUse& uses, const Schedule& schedule, const Schedule::Part& part,
               Sequence& sequence)
    : sequence_(sequence),
      streams_(std::span(schedule.streams).subspan(part.begin, sequence.size())),
      backend_(backend_of(graph.instructions[part.begin].device)) {
  const DefUse own(graph, std::span(graph.instructions).subspan(part.begin, sequence.size()));
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    const BufferInfo::Role role = graph.buffers[buffer].role;
    if (role == BufferInfo::Role::temporary || own[buffer].empty()) continue;
    const bool is_held = role == BufferInfo::Role::held;
    slots_.push_back({buffer, own[buffer].begin, own[buffer].end, !own[buffer].writes.empty(),
                      role == BufferInfo::Role::constant, is_held,
                      !is_held || uses[buffer].first_write() < part.begin});
  }
}

void Replay::run(const Bindings& given, int& done) {
  if (!problem_.empty() || ProfileMode::active() != nullptr) {
    launch_ = nullptr;
    sequence_.bind(given);
    return sequence_.run(done);
  }
  adapt(given);
  if (!launch_) sequence_.bind(fixed_);
  copy_staged(given, true);
  write_scalars(given);
  try {
    // After an error, the held results count as not reached.
    int reached = 0;
    launch_ ? launch_() : sequence_.run(reached);
  } catch (...) {
    copy_staged(given, false);  // What was updated before the error stays updated.
    throw;
  }
  done += sequence_.size();
  // The run before a capture compiles and times the kernels, which a capture cannot.
  if (!launch_) capture();
  copy_staged(given, false);
}

// Drops the capture if it no longer holds.
void Replay::adapt(const Bindings& given) {
  if (fixed_.addresses.empty()) {
    scalar_memory_ = Buffer(backend_.allocator(), given.scalars.size() * sizeof(int64_t));
    fixed_ = given;
  }

  for (Slot& slot : slots_) {
    std::byte* address = given.addresses[slot.buffer];
    if (slot.staging.data() != nullptr || std::exchange(slot.seen_at, address) == address) continue;
    launch_ = nullptr;
    fixed_.addresses[slot.buffer] = address;
    if (!slot.is_constant && (++slot.moves >= kMovesBeforeStaging || slot.is_held)) stage(slot);
  }
  for (std::size_t slot = 0; slot < given.scalars.size(); ++slot) {
    Bindings::Scalar& scalar = fixed_.scalars[slot];
    if (!scalar.literal || scalar.literal->is_identical(*given.scalars[slot].literal)) continue;
    scalar = {std::nullopt, scalar_memory_.data() + slot * sizeof(int64_t),
              is_floating(scalar.dtype) ? DType::f64 : DType::i64};
    launch_ = nullptr;
  }
}

void Replay::stage(Slot& slot) {
  const int64_t start = slot.begin & -kAlignment;
  slot.staging = Buffer(backend_.allocator(), slot.end - start);
  staged_bytes_ += slot.end - start;
  fixed_.addresses[slot.buffer] = slot.staging.data() - start;
}

void Replay::copy_staged(const Bindings& given, bool inward) const {
  Runner runner(backend_);
  for (const Slot& slot : slots_) {
    const bool needed = inward ? slot.is_filled : slot.is_written;
    if (slot.staging.data() == nullptr || !needed) continue;
    std::byte* own = fixed_.addresses[slot.buffer] + slot.begin;
    std::byte* theirs = given.addresses[slot.buffer] + slot.begin;
    const int64_t bytes = slot.end - slot.begin;
    const DType unit = (bytes | slot.begin | std::bit_cast<int64_t>(theirs)) % 4 == 0 ? DType::i32 : DType::u8;
    const auto view = [&](std::byte* data) { return View::dense(data, unit, {bytes / size_of(unit)}); };
    runner.copy(view(inward ? theirs : own), view(inward ? own : theirs));
  }
}

// The values travel as a kernel's arguments, so the host need not wait for the device to have read them.
void Replay::write_scalars(const Bindings& given) const {
  constexpr std::size_t kPerLaunch = Program::kMaxOperands / 2;
  for (const DType dtype : {DType::f64, DType::i64}) {
    std::vector<std::size_t> slots;
    for (std::size_t slot = 0; slot < fixed_.scalars.size(); ++slot) {
      if (!fixed_.scalars[slot].literal && fixed_.scalars[slot].dtype == dtype) slots.push_back(slot);
    }
    for (std::size_t first = 0; first < slots.size(); first += kPerLaunch) {
      const auto part = std::span(slots).subspan(first, std::min(kPerLaunch, slots.size() - first));
      Views operands;
      for (const std::size_t slot : part) operands.push_back(View::of(*given.scalars[slot].literal));
      for (const std::size_t slot : part) operands.push_back({fixed_.scalars[slot].element, dtype});
      Runner(backend_).emit(
          ir::Pointwise{Program::identity(static_cast<int>(part.size())), dtype, {}, std::move(operands)});
    }
  }
}

// The waits go by real addresses, so they hold whatever memory is shared, and wherever the tensors from outside lie.
std::vector<CapturedTask> Replay::tasks() const {
  const bool branches = std::ranges::max(streams_) > 0;
  std::vector<CapturedTask> tasks;
  std::vector<Footprint> kernels;
  for (int index = 0; index < sequence_.size(); ++index) {
    const auto run = [this, index] {
      // A GPU's graph would go on using memory that the allocator has taken back.
      if (!sequence_.run_one(index) && !backend_.traits.is_host) fail("compile", "a kernel has outgrown its workspace");
    };
    CapturedTask& task = tasks.emplace_back(CapturedTask{run, streams_[index]});
    if (!branches) continue;
    kernels.emplace_back(sequence_.kernel(index), sequence_.workspace(index));
    for (const int earlier : dependencies_of_last(kernels, streams_)) {
      if (earlier >= 0 && streams_[earlier] != task.stream) task.waits_for.push_back(earlier);
    }
  }
  return tasks;
}

void Replay::capture() {
  try {
    launch_ = backend_.capture(tasks());
    failures_ = 0;
  } catch (const Error& error) {
    // The step itself has run. Later ones can be launched kernel by kernel, which needs no memory for a graph.
    if (++failures_ < kCaptureAttempts) return;
    problem_ = error.what();
    static std::once_flag warned;
    std::call_once(warned, [&] {
      fmt::print(
          stderr,
          "spool: a compiled function launches its kernels one by one, since it could not be captured as a graph: {}\n",
          problem_);
    });
  }
}

}  // namespace spool::graph
