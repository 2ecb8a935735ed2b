#pragma once

// A stand-in for a GPU, which is put before a kernel's source to compile that as host C++. Each thread is a fiber that
// runs until its next barrier. Blocks take turns, apart from those of one cluster.

#include <math.h>
#include <ucontext.h>

#include <vector>

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

static struct {
  long long x, y;
} blockIdx, threadIdx, gridDim, blockDim{256};

namespace host_grid {

constexpr int kWarp = 32;
constexpr int kStackBytes = 32 << 10;

struct alignas(32) Line {
  char bytes[32];
};

struct Fiber {
  ucontext_t context;
  int waits_with;  // The size of the group at whose barrier it stands, or 0.
  bool has_ended;
  double offer;  // For a shuffle.
  std::vector<char> stack = std::vector<char>(kStackBytes);
};

static ucontext_t scheduler;
static std::vector<Fiber> fibers;
static std::vector<std::vector<Line>> shared_memory;  // For each block of the cluster.
static int current;
static void (*body)();

inline void wait_with(int threads) {
  fibers[current].waits_with = threads;
  swapcontext(&fibers[current].context, &scheduler);
}

/// Lets a group go on once all its threads have come to its barrier, or ended.
inline bool release(int first, int threads) {
  for (int index = first; index < first + threads; ++index) {
    if (!fibers[index].has_ended && fibers[index].waits_with != threads) return false;
  }
  for (int index = first; index < first + threads; ++index) fibers[index].waits_with = 0;
  return true;
}

/// Each block runs as far ahead as its barriers allow, so a missing one shows. False if the threads are stuck.
inline bool run_cluster(long long first_block, bool backward) {
  const int count = fibers.size();
  for (Fiber& fiber : fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    fiber.waits_with = 0;
    fiber.has_ended = false;
    makecontext(&fiber.context, [] { body(), fibers[current].has_ended = true; }, 0);
  }
  const auto run_block = [&](int block) {
    bool has_run = false;
    for (int turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = backward ? blockDim.x - 1 - turn : turn;
      blockIdx.x = first_block + block;
      current = block * blockDim.x + threadIdx.x;
      if (fibers[current].has_ended || fibers[current].waits_with != 0) continue;
      swapcontext(&scheduler, &fibers[current].context);
      has_run = true;
    }
    for (int warp = 0; warp < blockDim.x; warp += kWarp) release(block * blockDim.x + warp, kWarp);
    release(block * blockDim.x, blockDim.x);
    return has_run;
  };
  do {
    for (int block = 0; block < count / blockDim.x; ++block) {
      while (run_block(block)) continue;
    }
    int ended = 0;
    for (const Fiber& fiber : fibers) ended += fiber.has_ended;
    if (ended == count) return true;
  } while (release(0, count));
  return false;
}

}  // namespace host_grid

inline void __syncthreads() { host_grid::wait_with(blockDim.x); }
inline void __threadfence() {}
inline void synchronize_cluster() { host_grid::wait_with(host_grid::fibers.size()); }
inline char* dynamic_shared_memory() { return host_grid::shared_memory[host_grid::current / blockDim.x][0].bytes; }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  using namespace host_grid;
  fibers[current].offer = value;
  wait_with(kWarp);
  value = fibers[current ^ distance].offer;
  wait_with(kWarp);
  return value;
}

template <class T>
void atomicAdd(T* total, T value) {
  *total += value;
}

inline unsigned atomicInc(unsigned* count, unsigned most) {
  const unsigned old = *count;
  *count = old >= most ? 0 : old + 1;
  return old;
}

template <class T>
T atomicCAS(T* at, T expected, T next) {
  const T old = *at;
  if (old == expected) *at = next;
  return old;
}

template <class Arguments>
bool run_grid(void (*kernel)(Arguments), const long long* grid, const void* words) {
  using namespace host_grid;
  static auto* entry = kernel;
  static const void* arguments;
  arguments = words;
  body = [] { entry(*static_cast<const Arguments*>(arguments)); };
  const auto [blocks, rows, cluster_blocks, shared_bytes] = *reinterpret_cast<const long long (*)[4]>(grid);
  gridDim = {blocks, rows};
  fibers.resize(cluster_blocks * blockDim.x);
  for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y) {
    for (long long first = 0; first < blocks; first += cluster_blocks) {
      // Shared memory starts as NaN.
      Line unset;
      for (char& byte : unset.bytes) byte = -1;
      shared_memory.assign(cluster_blocks, std::vector<Line>(shared_bytes / sizeof(Line) + 1, unset));
      if (!run_cluster(first, first / cluster_blocks % 2 == 1)) return false;
    }
  }
  return true;
}
