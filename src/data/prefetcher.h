#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "src/data/exit_gate.h"
#include "src/runtime/backend.h"

namespace spool::data {

/// Computes numbered results on worker threads, a bounded number ahead, and hands them out in order.
template <class Result>
class Prefetcher {
 public:
  Prefetcher(std::function<Result(int64_t)> compute, int64_t first, int64_t end, int workers, int64_t ahead)
      : compute_(std::move(compute)), taken_(first), started_(first), end_(end), ahead_(ahead) {
    for (int worker = 0; worker < workers; ++worker)
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// Waits for the next result, or throws what computing it threw.
  Result take() {
    if (workers_.empty()) return compute_(taken_++);
    gate_.open();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_.contains(taken_); });
    std::future<Result> result = std::move(finished_.extract(taken_++).mapped());
    changed_.notify_all();
    return result.get();
  }

  ~Prefetcher() {
    for (std::jthread& worker : workers_) worker.request_stop();
  }

 private:
  void work(const std::stop_token& stop) {
    std::packaged_task<Result(int64_t)> task([&](int64_t number) {
      const ExitGate::Task busy(gate_, stop);
      ExitGate::pass();
      const SingleThreaded one_of_many;
      return compute_(number);
    });
    std::unique_lock lock(mutex_);
    // A worker with nothing left to do waits too, since ending a thread runs destructors.
    while (changed_.wait(lock, stop, [&] { return started_ < std::min(taken_ + ahead_, end_); }) &&
           !stop.stop_requested()) {
      const int64_t number = started_++;
      lock.unlock();
      task(number);
      lock.lock();
      finished_.emplace(number, task.get_future());
      task.reset();
      changed_.notify_all();
    }
  }

  std::function<Result(int64_t)> compute_;
  int64_t taken_;
  int64_t started_;
  int64_t end_;
  int64_t ahead_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<int64_t, std::future<Result>> finished_;
  ExitGate gate_;
  std::vector<std::jthread> workers_;  ///< Last, so that they end before the rest does.
};

}  // namespace spool::data
