#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

// Work runs only when something waits for it, and of the tasks that are ready, the latest goes first. So the order is
// as far from that of the calls as the events allow, and a missing wait gives a wrong result.

namespace spool::simulator {

/// What one of Spool's kernels reads and writes; see Counts.
struct Bytes {
  std::int64_t all = 0;
  std::int64_t wide = 0;
};

struct Work {
  std::function<void()> run = nullptr;
  bool is_launch = false;  ///< A kernel or a library's call. With --count, these do not run.
  Bytes own_bytes = {};
  bool spills = false;
  std::int64_t ticks = 1;  ///< How long it takes. These are made up, so that there is something to choose by.
};

struct Task;
using TaskPointer = std::shared_ptr<Task>;

struct Task {
  Work work;
  std::vector<TaskPointer> after;
  std::int64_t number;           ///< Later tasks have higher ones.
  std::int64_t finished_at = 0;  ///< In ticks; 0 until it has run.

  bool is_done() const { return finished_at > 0; }
};

TaskPointer make_task(Work work, std::vector<TaskPointer> after);

/// The tasks that have not run and that `ends` need, in the order in which they are to run.
std::vector<TaskPointer> schedule(std::span<const TaskPointer> ends);

/// Runs what a task needs, and the task.
void finish(const TaskPointer& task);

/// Adds it to the machine's counts.
void count(const Work& work);

void perform(const Work& work);

/// How many pieces of work have been performed.
std::int64_t work_count();

}  // namespace spool::simulator
