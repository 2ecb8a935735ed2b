#include <algorithm>
#include <cstring>
#include <span>

#include "tests/simulator/kernels/fiber.h"
#include "tests/simulator/kernels/host_kernel.h"
#include "tests/simulator/kernels/stop.h"

// A fiber runs one thread after another, and is only left to a thread that stops at a barrier. Each block goes as far
// ahead as its barriers allow, and every other cluster starts from its last thread, so that a missing barrier shows.

namespace spool::simulator {
namespace {

class Scheduler {
 public:
  static Scheduler& instance() {
    static auto& scheduler = *new Scheduler();
    return scheduler;
  }

  void run(KernelEntry kernel, const Grid& grid, const void* arguments) {
    kernel_ = kernel;
    arguments_ = arguments;
    state_ = {.grid_size = grid.size,
              .block_size = {grid.block_threads, 1},
              .block = {},
              .thread = {},
              .shared_memory = nullptr,
              .offers = nullptr,
              .fault_record = grid.fault_record,
              .wait_at = [](Barrier barrier) { instance().wait_at(barrier); },
              .on_misaligned = [](const void* address) { stop("a kernel made a misaligned access to {}", address); }};
    blocks_.resize(grid.cluster_blocks);
    for (Block& block : blocks_) {
      block.shared_memory.resize(grid.shared_bytes / sizeof(Line) + 1);
      block.offers.resize(grid.block_threads);
    }
    for (state_.block.y = 0; state_.block.y < grid.size.y; ++state_.block.y) {
      for (unsigned first = 0; first < grid.size.x; first += grid.cluster_blocks) run_cluster(first);
    }
  }

 private:
  struct alignas(32) Line {
    std::array<char, 32> bytes;
  };

  struct Waiter {
    unsigned thread;
    Barrier barrier;
    Fiber* fiber;
  };

  struct Block {
    unsigned index = 0;
    unsigned started = 0;
    std::vector<Waiter> waiters;  ///< In the order of their turns. The other threads have ended, or not yet started.
    std::vector<Line> shared_memory;
    std::vector<double> offers;
  };

  void run_cluster(unsigned first) {
    is_backward_ = first / blocks_.size() % 2 == 1;
    for (Block& block : blocks_) {
      block.index = first++;
      block.started = 0;
      std::memset(block.shared_memory.data(), 0xFF, std::span(block.shared_memory).size_bytes());
    }
    for (bool is_over = false; !is_over;) {
      for (Block& block : blocks_) run_block(block);
      is_over = true;
      for (Block& block : blocks_) {
        is_over &= block.waiters.empty();
        if (!block.waiters.empty() && !release(block.waiters, Barrier::cluster))
          stop("threads of a kernel wait at a barrier that others never reach");
      }
    }
  }

  /// Until every thread has ended, or waits for another block.
  void run_block(Block& block) {
    block_ = &block;
    state_.block.x = block.index;
    state_.shared_memory = block.shared_memory[0].bytes.data();
    state_.offers = block.offers.data();
    while (block.started < state_.block_size.x) resume(take_fiber());
    do {
      turns_.swap(block.waiters);
      for (const Waiter& waiter : turns_) {
        state_.thread.x = waiter.thread;
        waiter.barrier == Barrier::none ? resume(*waiter.fiber) : block.waiters.push_back(waiter);
      }
      turns_.clear();
    } while (release_warps(block.waiters) || release(block.waiters, Barrier::block));
  }

  /// Lets a group go on if all of it stands at the barrier.
  static bool release(std::span<Waiter> group, Barrier barrier) {
    if (group.empty() || std::ranges::count(group, barrier, &Waiter::barrier) != std::ssize(group)) return false;
    for (Waiter& waiter : group) waiter.barrier = Barrier::none;
    return true;
  }

  static bool release_warps(std::span<Waiter> waiters) {
    bool any = false;
    for (auto first = waiters.begin(); first != waiters.end();) {
      const auto end = std::find_if(first, waiters.end(), [warp = first->thread / kWarpThreads](const Waiter& each) {
        return each.thread / kWarpThreads != warp;
      });
      any |= release({first, end}, Barrier::warp);
      first = end;
    }
    return any;
  }

  void wait_at(Barrier barrier) {
    block_->waiters.push_back({state_.thread.x, barrier, fiber_});
    fiber_->yield();
  }

  void resume(Fiber& fiber) {
    fiber_ = &fiber;
    fiber.resume();
  }

  Fiber& take_fiber() {
    if (idle_.empty()) return *new Fiber([] { instance().start_threads(); });
    Fiber& fiber = *idle_.back();
    idle_.pop_back();
    return fiber;
  }

  [[noreturn]] void start_threads() {
    while (true) {
      while (block_->started < state_.block_size.x) {
        const unsigned turn = block_->started++;
        state_.thread.x = is_backward_ ? state_.block_size.x - 1 - turn : turn;
        kernel_(state_, arguments_);
      }
      idle_.push_back(fiber_);
      fiber_->yield();
    }
  }

  KernelEntry kernel_ = nullptr;
  const void* arguments_ = nullptr;
  ThreadState state_{};
  std::vector<Block> blocks_;  ///< Of the cluster that is running.
  bool is_backward_ = false;
  Block* block_ = nullptr;
  Fiber* fiber_ = nullptr;
  std::vector<Waiter> turns_;
  std::vector<Fiber*> idle_;
};

}  // namespace

void run_grid(KernelEntry kernel, const Grid& grid, const void* arguments) {
  Scheduler::instance().run(kernel, grid, arguments);
}

}  // namespace spool::simulator
