#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "src/base/layout.h"

namespace spool::cpu {

/// While it lives, this thread flushes subnormal results to zero: values that decay, as in an LSTM or in Adam, would
/// otherwise slow some processors a hundredfold.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  std::uint64_t previous_;
};

/// How many threads a kernel that starts here gets: `get_num_threads()`, or fewer if OpenMP limits them.
/// It is one inside any parallel region, be it Spool's or the user's.
int available_threads();

/// While it lives, OpenMP does not shrink this thread's teams to suit the machine's load.
class FixedTeams {
 public:
  FixedTeams();
  ~FixedTeams();
  FixedTeams(const FixedTeams&) = delete;
  FixedTeams& operator=(const FixedTeams&) = delete;

 private:
  bool was_dynamic_;
};

/// While it lives, a library that uses OpenMP sees `threads` threads, gets them all, and flushes subnormals in each.
/// oneDNN and OpenBLAS divide their work before they start a team: if it comes out smaller, oneDNN leaves parts undone
/// and OpenBLAS waits for ever.
class LibraryCall {
 public:
  /// `threads` comes from `available_threads()`. Without `may_fork`, the library is known to stay on this thread.
  explicit LibraryCall(int threads, bool may_fork = true);
  ~LibraryCall();
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;

 private:
  int threads_;
  int previous_threads_;
  bool sets_workers_mode_;
  FixedTeams fixed_;
  std::optional<FlushSubnormals> flush_;
};

/// Part `index` of `count` about equal ones: where it starts, and its length. It starts on a multiple of `unit`.
inline std::pair<int64_t, int64_t> share(int64_t length, int64_t index, int64_t count, int64_t unit = 1) {
  const int64_t units = ceil_div(length, unit);
  const int64_t first = units * index / count * unit;
  return {first, std::min(units * (index + 1) / count * unit, length) - first};
}

/// The number of simple operations that is worth waking a thread for.
inline constexpr int64_t kWorkPerThread = 1 << 15;

void run_in_parallel(int64_t count, int threads, int64_t parts, const void* body,
                     void (*call)(const void*, int64_t, int64_t));

/// How many threads are worth waking for `count` items, each of roughly `cost` simple operations.
inline int64_t workers_for(int64_t count, int64_t cost) {
  const int64_t worthwhile = cost >= kWorkPerThread ? count : count * cost / kWorkPerThread;
  return worthwhile > 1 ? std::min<int64_t>(worthwhile, available_threads()) : 1;
}

/// Calls `body(begin, end)` on consecutive ranges that cover 0 to `count`, at most one for each thread, with subnormals
/// flushed. An exception is passed on to the caller.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  if (const int64_t workers = workers_for(count, cost); workers > 1) {
    run_in_parallel(count, available_threads(), workers, &body, [](const void* erased, int64_t begin, int64_t end) {
      (*static_cast<const Body*>(erased))(begin, end);
    });
  } else {
    const FlushSubnormals flush;
    body(int64_t{0}, count);
  }
}

/// Calls `body(worker)` for each of `workers`, side by side, for work that needs memory of its own for each thread.
template <class Body>
void for_each_worker(int64_t workers, const Body& body) {
  parallel_for(workers, kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) body(worker);
  });
}

/// Waits for all the others, in the body of a `for_each_worker` with as many workers as there are threads.
inline void meet_other_workers() {
#pragma omp barrier
}

}  // namespace spool::cpu
