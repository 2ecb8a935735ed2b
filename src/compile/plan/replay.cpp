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

/// Finding dependencies takes time that grows with the square of this.
constexpr std::size_t kMostTasksInLanes = 4000;

struct Access {
  const std::byte* begin;
  const std::byte* end;
  bool written;
};

bool conflict(const std::vector<Access>& first, const std::vector<Access>& second) {
  return std::ranges::any_of(first, [&](const Access& a) {
    return std::ranges::any_of(
        second, [&](const Access& b) { return (a.written || b.written) && a.begin < b.end && b.begin < a.end; });
  });
}

/// A task follows the latest one that it depends on, if that ends a lane, and otherwise takes the lane that has been
/// idle the longest. Dependencies go by real addresses, so they include the reuse of memory.
void assign_lanes(std::vector<ReplayTask>& tasks, const std::vector<std::vector<Access>>& accesses) {
  std::array<int, ReplayTask::kLanes> tails{};
  tails.fill(-1);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    std::array<int, ReplayTask::kLanes> needs{};
    needs.fill(-1);
    for (int earlier = task - 1; earlier >= 0; --earlier) {
      int& need = needs[tasks[earlier].lane];
      if (need < 0 && conflict(accesses[earlier], accesses[task])) need = earlier;
    }
    const auto preference = [&](int lane) {
      return needs[lane] >= 0 && needs[lane] == tails[lane] ? std::pair(1, tails[lane]) : std::pair(0, -tails[lane]);
    };
    int chosen = 0;
    for (int lane = 1; lane < ReplayTask::kLanes; ++lane)
      chosen = preference(lane) > preference(chosen) ? lane : chosen;
    tasks[task].lane = chosen;
    tails[chosen] = task;
    for (int lane = 0; lane < ReplayTask::kLanes; ++lane) {
      if (lane != chosen && needs[lane] >= 0) tasks[task].waits_for.push_back(needs[lane]);
    }
  }
}

}  // namespace

Replay::Replay(const Graph& graph, const std::vector<Usage>& usage, std::span<const Instruction> instructions)
    : instructions_(instructions),
      first_(static_cast<int>(instructions.data() - graph.instructions.data())),
      backend_(backend_of(instructions.front().device)) {
  for (int buffer = 0; const Usage& own : graph.usage(instructions)) {
    const bool is_held = graph.buffers[buffer].role == BufferInfo::Role::held;
    if (graph.buffers[buffer].is_lasting() && own.last_use >= 0)
      slots_.push_back({buffer, own, is_held, !is_held || usage[buffer].first_write < first_});
    ++buffer;
  }
}

void Replay::run(const Bindings& given, int& done) {
  if (!problem_.empty() || ProfileMode::active() != nullptr) return run_all(instructions_, given, done);
  adapt(given);
  copy_staged(given, true);
  write_scalars(given);
  try {
    // After an error, the held results count as not reached.
    int reached = 0;
    launch_ ? launch_() : run_all(instructions_, fixed_, reached);
  } catch (...) {
    copy_staged(given, false);  // What was updated before the error stays updated.
    throw;
  }
  done += static_cast<int>(instructions_.size());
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
    if (++slot.moves >= kMovesBeforeStaging || slot.is_held) stage(slot);
  }
  for (std::size_t slot = 0; slot < given.scalars.size(); ++slot) {
    View& scalar = fixed_.scalars[slot];
    if (!scalar.literal || scalar.literal->is_identical(*given.scalars[slot].literal)) continue;
    scalar = {scalar_memory_.data() + slot * sizeof(int64_t), is_floating(scalar.dtype) ? DType::f64 : DType::i64};
    launch_ = nullptr;
  }
}

void Replay::stage(Slot& slot) {
  const Usage& usage = slot.usage;
  slot.staging = Buffer(backend_.allocator(), usage.end - aligned_begin(usage));
  staged_bytes_ += usage.end - aligned_begin(usage);
  fixed_.addresses[slot.buffer] = slot.staging.data() - aligned_begin(usage);
}

void Replay::copy_staged(const Bindings& given, bool inward) const {
  for (const Slot& slot : slots_) {
    const Usage& usage = slot.usage;
    const bool needed = inward ? slot.is_filled : usage.writes > 0;
    if (slot.staging.data() == nullptr || !needed) continue;
    std::byte* own = fixed_.addresses[slot.buffer] + usage.begin;
    std::byte* theirs = given.addresses[slot.buffer] + usage.begin;
    const int64_t bytes = usage.end - usage.begin;
    const DType unit = (bytes | usage.begin | std::bit_cast<int64_t>(theirs)) % 4 == 0 ? DType::i32 : DType::u8;
    const auto view = [&](std::byte* data) { return View::dense(data, unit, {bytes / size_of(unit)}); };
    backend_.copy(view(inward ? theirs : own), view(inward ? own : theirs));
  }
}

// The values travel as a kernel's arguments, so the host need not wait for the device to have read them.
void Replay::write_scalars(const Bindings& given) const {
  constexpr std::size_t kPerLaunch = Program::kMaxOperands / 2;
  for (const DType dtype : {DType::f64, DType::i64}) {
    std::vector<std::size_t> slots;
    for (std::size_t slot = 0; slot < fixed_.scalars.size(); ++slot) {
      if (fixed_.scalars[slot].present() && fixed_.scalars[slot].dtype == dtype) slots.push_back(slot);
    }
    for (std::size_t first = 0; first < slots.size(); first += kPerLaunch) {
      const auto part = std::span(slots).subspan(first, std::min(kPerLaunch, slots.size() - first));
      std::vector<View> operands;
      for (const std::size_t slot : part) operands.push_back(given.scalars[slot]);
      for (const std::size_t slot : part) operands.push_back(fixed_.scalars[slot]);
      backend_.pointwise({Program::identity(static_cast<int>(part.size())), dtype, {}, operands});
    }
  }
}

void Replay::capture() {
  std::vector<ReplayTask> tasks;
  std::vector<std::vector<Access>> accesses;
  for (const Instruction& instruction : instructions_) {
    const std::span<const View> resolved = fixed_.resolve(instruction);
    std::vector<View> operands(resolved.begin(), resolved.end());
    std::vector<Access>& touched = accesses.emplace_back();
    for (std::size_t index = 0; const View& view : operands) {
      const bool written = index++ >= instruction.inputs.size();
      if (view.present()) touched.push_back({view.data, view.data + span_bytes(view), written});
    }
    static constexpr std::byte kTurn{};
    if (instruction.takes_turns) touched.push_back({&kTurn, &kTurn + 1, true});
    tasks.push_back({[&instruction, operands = std::move(operands)] { instruction.run(operands); }});
  }
  if (tasks.size() <= kMostTasksInLanes) assign_lanes(tasks, accesses);
  try {
    launch_ = backend_.capture(std::move(tasks));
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
