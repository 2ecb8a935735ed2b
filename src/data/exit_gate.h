#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

namespace spool::data {

/// Brings workers to rest before the process exits. `std::exit` unwinds no stack, so the workers of a loop that is
/// under way would otherwise go on while the globals that they use, Spool's and the program's, are destroyed.
class ExitGate {
 public:
  ExitGate();
  ~ExitGate();
  ExitGate(const ExitGate&) = delete;
  ExitGate& operator=(const ExitGate&) = delete;

  /// Lets the workers run, until the calling thread or the process ends.
  void open();

  /// While it lives, this thread is a worker. From its first `pass` on, closing the gate waits for it.
  class Task {
   public:
    [[nodiscard]] Task(ExitGate& gate, std::stop_token stop);
    ~Task();
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;

   private:
    friend class ExitGate;

    ExitGate& gate_;
    std::stop_token stop_;
    bool is_busy_ = false;
  };

  /// Within a task, waits while its gate is closed, and throws if it has been asked to stop.
  static void pass();

 private:
  static void watch_thread();
  static void close_gates(bool of_all_threads);
  void rest(Task& task);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::thread::id owner_;
  pid_t process_;
  int busy_ = 0;
  bool is_open_ = false;
};

}  // namespace spool::data
