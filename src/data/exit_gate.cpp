#include "src/data/exit_gate.h"

#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "src/base/error.h"

namespace spool::data {
namespace {

/// A worker may be waiting for something that the exiting thread will never give it.
constexpr std::chrono::seconds kLongestWait{5};

thread_local constinit ExitGate::Task* current_task = nullptr;

/// If a dataset's function has called `std::exit`: its thread. The loop, which runs on, must not reopen the gate.
std::atomic<std::thread::id> exiting_worker;

struct Gates {
  std::mutex mutex;
  std::vector<ExitGate*> all;
};

Gates& gates() {
  static auto* const never_destroyed = new Gates;
  return *never_destroyed;
}

}  // namespace

ExitGate::ExitGate() : process_(getpid()) {
  open();
  const std::lock_guard lock(gates().mutex);
  gates().all.push_back(this);
}

ExitGate::~ExitGate() {
  const std::lock_guard lock(gates().mutex);
  std::erase(gates().all, this);
}

void ExitGate::open() {
  watch_thread();
  // For an exit from any other thread. A handler runs ahead of only those globals that were made before it, and the
  // workers make some on first use, so it is registered again at growing intervals.
  static std::atomic<std::uint64_t> openings = 0;
  if (std::has_single_bit(++openings)) std::atexit([] { close_gates(true); });
  if (const std::thread::id exiting = exiting_worker;
      exiting != std::thread::id() && exiting != std::this_thread::get_id())
    return;
  const std::lock_guard lock(mutex_);
  owner_ = std::this_thread::get_id();
  if (!std::exchange(is_open_, true)) changed_.notify_all();
}

// `std::exit` destroys its thread's own objects before any global, even one that was made after a call of `atexit`.
void ExitGate::watch_thread() {
  thread_local const struct Watch {
    ~Watch() { close_gates(current_task != nullptr); }
  } watch;
}

void ExitGate::close_gates(bool of_all_threads) {
  if (Task* task = std::exchange(current_task, nullptr)) {
    exiting_worker = std::this_thread::get_id();
    task->gate_.rest(*task);
  }
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  const std::lock_guard listing(gates().mutex);
  for (ExitGate* gate : gates().all) {
    if (gate->process_ != getpid()) continue;  // A fork has no workers.
    std::unique_lock lock(gate->mutex_);
    if (!gate->is_open_ || (!of_all_threads && gate->owner_ != std::this_thread::get_id())) continue;
    gate->is_open_ = false;
    gate->changed_.wait_until(lock, deadline, [&] { return gate->busy_ == 0; });
  }
}

void ExitGate::rest(Task& task) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(task.is_busy_, false) && --busy_ == 0 && !is_open_) changed_.notify_all();
}

void ExitGate::pass() {
  if (current_task == nullptr) return;
  Task& task = *current_task;
  ExitGate& gate = task.gate_;
  gate.rest(task);
  std::unique_lock lock(gate.mutex_);
  gate.changed_.wait(lock, task.stop_, [&] { return gate.is_open_; });
  if (task.stop_.stop_requested()) fail("Loader", "its loop has ended");
  task.is_busy_ = true;
  ++gate.busy_;
}

ExitGate::Task::Task(ExitGate& gate, std::stop_token stop) : gate_(gate), stop_(std::move(stop)) {
  watch_thread();
  current_task = this;
}

ExitGate::Task::~Task() {
  gate_.rest(*this);
  current_task = nullptr;
}

}  // namespace spool::data
