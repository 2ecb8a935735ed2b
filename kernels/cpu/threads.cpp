#include "kernels/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/cpu_quota.h"
#include "spool/device.h"
#include "src/base/error.h"
#include "src/runtime/backend.h"

// Only LLVM's OpenMP has it.
extern "C" [[gnu::weak]] void kmp_set_blocktime(int milliseconds);  // NOLINT(readability-redundant-declaration)

namespace spool {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushToZero = _MM_FLUSH_ZERO_ON;
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
// Arm's mode also reads subnormal inputs as zero, which would spoil comparing, sorting and converting. So it stays off.
constexpr std::uint64_t kFlushToZero = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t /*mode*/) {}
#else
#error "Spool runs on x86-64 and AArch64"
#endif

bool is_flushing() { return (float_mode() & kFlushToZero) != 0; }
void set_flushing(bool flushes) { set_float_mode((float_mode() & ~kFlushToZero) | (flushes ? kFlushToZero : 0)); }

/// The largest team that OpenMP's settings allow this thread, outside any active region.
int thread_limit() { return omp_get_max_active_levels() > 0 ? omp_get_thread_limit() : 1; }

// OpenMP follows the affinity mask, but not a container's quota.
int default_thread_count() {
  const int cores = std::min(omp_get_max_threads(), thread_limit());
  return static_cast<int>(std::min<int64_t>(cores, cpu::cores_in_quota().value_or(cores)));
}

/// What a thread got when it asked OpenMP for a team.
struct Team {
  int requested = 0;
  int level = 0;
  int size = 0;
  bool inherits_float_mode = false;  ///< LLVM's workers take their leader's mode for each region; GNU's keep their own.
};

/// LLVM's idle workers spin for 200 ms by default, which costs a program that computes now and then a core for each.
void let_idle_workers_sleep() {
  constexpr int kMilliseconds = 2;
  if (kmp_set_blocktime != nullptr && std::getenv("KMP_BLOCKTIME") == nullptr &&
      std::getenv("OMP_WAIT_POLICY") == nullptr)
    kmp_set_blocktime(kMilliseconds);
}

// Runtimes have limits of their own that no function reports, such as KMP_DEVICE_THREAD_LIMIT, so the team is tried.
// Such a limit is shared with other threads: after a short team, the next might be shorter still.
Team try_team(int requested, int level) {
  let_idle_workers_sleep();
  const cpu::FixedTeams fixed;
  const bool was_flushing = is_flushing();
  bool is_whole = true;
  bool inherits = true;
  for (const bool flushes : {was_flushing, !was_flushing}) {
    set_flushing(flushes);
    const bool leader_flushes = is_flushing();
#pragma omp parallel num_threads(requested) reduction(&& : is_whole, inherits)
    {
      is_whole = omp_get_num_threads() == requested;
      inherits = is_flushing() == leader_flushes;
    }
  }
  set_flushing(was_flushing);
  return {requested, level, is_whole ? requested : 1, inherits};
}

thread_local constinit Team last_team;
thread_local bool worker_was_flushing = false;
thread_local int single_threaded_scopes = 0;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = default_thread_count();
  return count;
}

}  // namespace

SingleThreaded::SingleThreaded() { ++single_threaded_scopes; }
SingleThreaded::~SingleThreaded() { --single_threaded_scopes; }

int get_num_threads() { return thread_count().load(std::memory_order_relaxed); }

void set_num_threads(int count) {
  constexpr int kMost = 1024;
  if (count < 1 || count > kMost) fail("set_num_threads", "the count must be from 1 to {}, but is {}", kMost, count);
  thread_count() = count;
}

namespace cpu {

FlushSubnormals::FlushSubnormals() : previous_(float_mode()) {
  if ((previous_ & kFlushToZero) == 0) set_float_mode(previous_ | kFlushToZero);
}

FlushSubnormals::~FlushSubnormals() {
  if ((previous_ & kFlushToZero) == 0) set_float_mode(previous_);
}

int available_threads() {
  if (single_threaded_scopes > 0 || omp_in_parallel() != 0) return 1;
  const int requested = std::min(get_num_threads(), thread_limit());
  if (requested == 1) return 1;
  Team& team = last_team;
  if (const int level = omp_get_level(); team.requested != requested || team.level != level)
    team = try_team(requested, level);
  return team.size;
}

FixedTeams::FixedTeams() : was_dynamic_(omp_get_dynamic() != 0) {
  if (was_dynamic_) omp_set_dynamic(0);
}

FixedTeams::~FixedTeams() {
  if (was_dynamic_) omp_set_dynamic(1);
}

LibraryCall::LibraryCall(int threads, bool may_fork)
    : threads_(threads),
      previous_threads_(omp_get_max_threads()),
      sets_workers_mode_(threads > 1 && may_fork && !last_team.inherits_float_mode) {
  if (previous_threads_ != threads) omp_set_num_threads(threads);
  if (sets_workers_mode_) {
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() > 0) {
      worker_was_flushing = is_flushing();
      set_flushing(true);
    }
  }
  // Only now, since a worker that has just been started took this thread's mode as its own.
  flush_.emplace();
}

// The same workers serve the user's own parallel regions.
LibraryCall::~LibraryCall() {
  flush_.reset();
  if (sets_workers_mode_) {
#pragma omp parallel num_threads(threads_)
    if (omp_get_thread_num() > 0) set_flushing(worker_was_flushing);
  }
  // OpenBLAS may have changed it too.
  if (omp_get_max_threads() != previous_threads_) omp_set_num_threads(previous_threads_);
}

void run_in_parallel(int64_t count, int threads, int64_t parts, const void* body,
                     void (*call)(const void*, int64_t, int64_t)) {
  const FixedTeams fixed;
  std::exception_ptr error;
  // The team always has the same size, since libgomp ends and restarts threads when it changes.
#pragma omp parallel num_threads(threads)
  {
    const int64_t workers = std::min<int64_t>(parts, omp_get_num_threads());
    const int64_t worker = omp_get_thread_num();
    const FlushSubnormals flush;
    try {
      if (worker < workers) call(body, count * worker / workers, count * (worker + 1) / workers);
    } catch (...) {
#pragma omp critical(spool_first_error)
      if (!error) error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace cpu
}  // namespace spool
