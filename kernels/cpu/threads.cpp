#include "kernels/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "spool/device.h"
#include "src/core/backend.h"
#include "src/core/error.h"

namespace spool {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushToZero = _MM_FLUSH_ZERO_ON;
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushToZero = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "Spool runs on x86-64 and AArch64"
#endif

// OpenMP follows the affinity mask, but not a container's quota.
int default_thread_count() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  const int cores = omp_get_max_threads();
  return quota > 0 && period > 0 ? static_cast<int>(std::min<int64_t>(cores, ceil_div(quota, period))) : cores;
}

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

int available_threads() { return single_threaded_scopes > 0 || omp_in_parallel() != 0 ? 1 : get_num_threads(); }

LibraryCall::LibraryCall() : previous_threads_(omp_get_max_threads()) {
  if (previous_threads_ != available_threads()) omp_set_num_threads(available_threads());
}

LibraryCall::~LibraryCall() {
  if (previous_threads_ != available_threads()) omp_set_num_threads(previous_threads_);
}

void run_in_parallel(int64_t count, int threads, const void* body, void (*call)(const void*, int64_t, int64_t)) {
  std::exception_ptr error;
  // The team always has the same size, since libgomp ends and restarts threads when it changes.
#pragma omp parallel num_threads(get_num_threads())
  {
    const int64_t workers = std::min(threads, omp_get_num_threads());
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
