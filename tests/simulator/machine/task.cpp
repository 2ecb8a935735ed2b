#include "tests/simulator/machine/task.h"

#include <map>
#include <unordered_map>

#include "tests/simulator/machine/machine.h"

namespace spool::simulator {
namespace {

std::int64_t task_count = 0;
std::int64_t performed_count = 0;
std::int64_t clock_ticks = 1;

}  // namespace

TaskPointer make_task(Work work, std::vector<TaskPointer> after) {
  return std::make_shared<Task>(Task{std::move(work), std::move(after), ++task_count});
}

std::vector<TaskPointer> schedule(std::span<const TaskPointer> ends) {
  struct Links {
    int missing = 0;
    std::vector<TaskPointer> followers;
  };
  std::unordered_map<const Task*, Links> links;
  std::vector<TaskPointer> unvisited;
  const auto discover = [&](const TaskPointer& task) {
    if (task == nullptr || task->is_done()) return false;
    if (links.try_emplace(task.get()).second) unvisited.push_back(task);
    return true;
  };
  for (const TaskPointer& end : ends) discover(end);
  // Records and waits are passed at once, so that they hold up no later work.
  std::map<std::pair<bool, std::int64_t>, TaskPointer, std::greater<>> ready;
  const auto make_ready = [&](const TaskPointer& task) { ready[{!task->work.run, task->number}] = task; };
  while (!unvisited.empty()) {
    const TaskPointer task = std::move(unvisited.back());
    unvisited.pop_back();
    for (const TaskPointer& earlier : task->after) {
      if (!discover(earlier)) continue;
      links[earlier.get()].followers.push_back(task);
      ++links[task.get()].missing;
    }
    if (links[task.get()].missing == 0) make_ready(task);
  }

  std::vector<TaskPointer> order;
  while (!ready.empty()) {
    order.push_back(std::move(ready.extract(ready.begin()).mapped()));
    for (const TaskPointer& follower : links[order.back().get()].followers) {
      if (--links[follower.get()].missing == 0) make_ready(follower);
    }
  }
  return order;
}

void finish(const TaskPointer& task) {
  for (const TaskPointer& next : schedule({&task, 1})) {
    perform(next->work);
    next->finished_at = clock_ticks;
    next->work = {};
    next->after.clear();
  }
}

void count(const Work& work) {
  Counts& counts = machine().counts;
  counts.launches += work.is_launch ? 1 : 0;
  counts.own_bytes += work.own_bytes.all;
  counts.wide_bytes += work.own_bytes.wide;
  counts.spilling_launches += work.spills ? 1 : 0;
}

void perform(const Work& work) {
  if (!work.run) return;
  clock_ticks += work.ticks;
  ++performed_count;
  if (!work.is_launch || !machine().options.only_counts) work.run();
}

std::int64_t work_count() { return performed_count; }

}  // namespace spool::simulator
