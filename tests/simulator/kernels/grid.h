#pragma once

// What a kernel that was compiled for the host shares with the code that runs its threads. This header is also put
// before every kernel's source, so it includes nothing.

namespace spool::simulator {

inline constexpr int kWarpThreads = 32;

struct Position {
  unsigned x;
  unsigned y;
};

enum class Barrier : unsigned char { none, warp, block, cluster };

/// The thread that is running.
struct ThreadState {
  Position grid_size;
  Position block_size;
  Position block;
  Position thread;
  char* shared_memory;
  double* offers;      ///< What each thread of the block gives to a shuffle.
  void* fault_record;  ///< The value of the kernel's global variable of that name.

  void (*wait_at)(Barrier);
  void (*on_misaligned)(const void* address);
};

using KernelEntry = void (*)(const ThreadState& state, const void* arguments);

}  // namespace spool::simulator
