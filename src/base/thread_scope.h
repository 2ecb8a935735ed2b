#pragma once

#include <utility>

namespace spool {

/// Makes an object, or none, its thread's current one of that type while the scope lives.
template <class T>
class ThreadScope {
 public:
  [[nodiscard]] explicit ThreadScope(T* object) : previous_(std::exchange(current_, object)) {}
  ~ThreadScope() { current_ = previous_; }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

  static T* current() { return current_; }

 private:
  static inline thread_local constinit T* current_ = nullptr;
  T* previous_;
};

}  // namespace spool
