#pragma once

#include <utility>

namespace spool {

/// Runs an action when it goes out of scope.
template <class Action>
class Finally {
 public:
  [[nodiscard]] explicit Finally(Action action) : action_(std::move(action)) {}
  ~Finally() { action_(); }
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;

 private:
  Action action_;
};

}  // namespace spool
