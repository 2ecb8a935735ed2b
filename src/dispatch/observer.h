#pragma once

#include <span>

#include "src/base/thread_scope.h"
#include "src/dispatch/op.h"

namespace spool {

/// While it lives, is told of each op that its thread has run. So are the observers around it.
class Observer {
 public:
  virtual ~Observer() = default;

  static void notify_all(const Call& call, std::span<const Tensor> outputs) {
    for (Observer* each = ThreadScope<Observer>::current(); each != nullptr; each = each->outer_) {
      const ThreadScope<Observer> unobserved(nullptr);
      each->observe(call, outputs);
    }
  }

 private:
  virtual void observe(const Call& call, std::span<const Tensor> outputs) = 0;

  Observer* outer_ = ThreadScope<Observer>::current();
  ThreadScope<Observer> scope_{this};
};

}  // namespace spool
