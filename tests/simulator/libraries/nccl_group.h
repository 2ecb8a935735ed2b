#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <span>
#include <thread>

#include "tests/simulator/machine/task.h"

namespace spool::simulator {

/// The processes of one communicator, which meet in shared memory.
///
/// A GPU would run a collective without being asked. Here a rank that waits for one says so, and a thread in each other
/// rank then runs that rank's side of it.
class Group {
 public:
  static constexpr int kMostRanks = 16;

  /// Waits for all ranks. `name` is the same on each.
  Group(const std::string& name, int rank, int size);
  ~Group();
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Makes a collective known to the thread, once it is queued.
  void announce(TaskPointer collective);

  /// Begins the next collective that was announced, when its turn has come. Stops the process unless every rank has the
  /// same description.
  void begin(const std::string& description);

  /// Shows `own` to all ranks, in pieces, and calls `take(offset, the piece of each rank)` for each.
  using Take = std::function<void(std::size_t, std::span<const std::span<const std::byte>>)>;
  void exchange(std::span<const std::byte> own, const Take& take);

 private:
  struct Shared;

  void serve(const std::stop_token& token);

  int rank_;
  int size_;
  Shared* shared_;
  std::deque<TaskPointer> queued_;
  std::atomic<std::int64_t> begun_ = 0;
  std::jthread server_;
};

}  // namespace spool::simulator
