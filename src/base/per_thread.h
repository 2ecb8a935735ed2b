#pragma once

#include <pthread.h>

#include "src/base/error.h"

namespace spool {

/// This thread's one object of a type, made at its first use. Unlike a `thread_local` one, it is still there for ops in
/// the destructors of thread-local and global objects: a key's destructor runs after the first, and not at `exit`.
template <class T>
T& per_thread() {
  thread_local constinit T* object = nullptr;
  if (object != nullptr) return *object;
  static const pthread_key_t key = [] {
    const auto destroy = [](void* own) {
      object = nullptr;
      delete static_cast<T*>(own);
    };
    pthread_key_t made{};
    if (pthread_key_create(&made, destroy) != 0) fail("thread", "the process has used up its thread-specific keys");
    return made;
  }();
  object = new T;
  pthread_setspecific(key, object);
  return *object;
}

}  // namespace spool
