#pragma once

#include <ucontext.h>

#include <csetjmp>
#include <vector>

// NOLINTBEGIN(bugprone-setjmp-longjmp,modernize-avoid-setjmp-longjmp)

namespace spool::simulator {

/// A stack on which a function that never returns runs until it yields. It starts with setcontext, and switches with
/// _longjmp, since swapcontext makes a system call each time.
class Fiber {
 public:
  explicit Fiber(void (*body)()) {
    getcontext(&start_);
    start_.uc_stack = {stack_.data(), 0, stack_.size()};
    makecontext(&start_, body, 0);
  }

  /// Returns when the fiber yields.
  void resume() {
    if (_setjmp(caller_) != 0) return;
    if (has_started_) _longjmp(own_, 1);
    has_started_ = true;
    setcontext(&start_);
  }

  void yield() {
    if (_setjmp(own_) == 0) _longjmp(caller_, 1);
  }

 private:
  // Not a multiple of the page size, so that the tops of the stacks fall into different cache sets.
  static constexpr std::size_t kStackBytes = (64 << 10) + 320;

  std::vector<char> stack_ = std::vector<char>(kStackBytes);
  ucontext_t start_{};
  std::jmp_buf caller_{};
  std::jmp_buf own_{};
  bool has_started_ = false;
};

}  // namespace spool::simulator

// NOLINTEND(bugprone-setjmp-longjmp,modernize-avoid-setjmp-longjmp)
