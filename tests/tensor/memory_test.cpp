#include <random>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Memory);

TEST_P(Memory, ASteadyStepAsksTheSystemForNone) {
  nn::Sequential model(nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Flatten(), nn::Linear(64, 3));
  model.to(device());
  optim::Adam adam(model.parameters());
  const auto train = [&] {
    for (int step = 0; step < 3; ++step) {
      adam.step(backward(cross_entropy(model(randn({4, 2, 6, 6}, on_device())), integers({0, 1, 2, 0}))));
    }
    return memory_stats(device());
  };
  const MemoryStats before = train();
  const MemoryStats after = train();
  EXPECT_EQ(after.system_allocations, before.system_allocations);
  EXPECT_EQ(after.used_bytes, before.used_bytes);
}

TEST_P(Memory, LevelsOffWhenEveryStepHasAnotherSize) {
  nn::GRU gru(3, 8);
  gru.to(device());
  const auto reserved_after = [&](int first, int end) {
    for (int step = first; step < end; ++step) {
      const int shuffled = step * 797 % 2000;
      const Tensor loss = mean(gru(ones({1 + shuffled % 10, 1 + shuffled / 10, 3}, on_device())).output);
      EXPECT_EQ(backward(loss).collect().size(), 4U);
    }
    return static_cast<double>(memory_stats(device()).reserved_bytes);
  };
  empty_cache(device());
  const double halfway = reserved_after(0, 1000);
  EXPECT_LT(reserved_after(1000, 2000), 1.2 * halfway);
}

TEST_P(Memory, LargeBlocksServeAnySizeAndNeverOverlap) {
  empty_cache(device());
  reset_peak_memory_stats(device());
  const MemoryStats before = memory_stats(device());
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<std::pair<Tensor, int>> held(12);
  for (int step = 0; step < 300; ++step) {
    auto& [block, mark] = held[random() % held.size()];
    if (block.defined()) {
      ASSERT_TRUE(holds(stack({block[0], block[-1]}), {1.0 * mark, 1.0 * mark}));
    }
    block = {};
    block = full({20'000 + static_cast<int64_t>(random() % 500'000)}, mark = step, on_device());
  }
  const MemoryStats after = memory_stats(device());
  EXPECT_LT(after.reserved_bytes - before.reserved_bytes, (after.peak_bytes - before.used_bytes) * 3 / 2);
  held.clear();
  empty_cache(device());
  EXPECT_EQ(memory_stats(device()).reserved_bytes, before.reserved_bytes);
}

TEST(HostMemory, ASmallTensorDoesNotKeepTheHostsLargeSegment) {
  empty_cache(Device::cpu());
  const std::size_t before = memory_stats(Device::cpu()).reserved_bytes;
  zeros({8 << 20});
  const Tensor small = ones({1 << 16});
  empty_cache(Device::cpu());
  EXPECT_LE(memory_stats(Device::cpu()).reserved_bytes, before + (2 << 20));
  EXPECT_TRUE(holds(sum(small), {1 << 16}));
}

TEST_P(Memory, RunningOutIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_ERROR(zeros({int64_t{1} << 55}, on_device()), "out of memory", "bytes");
  EXPECT_TRUE(holds(sum(ones({3}, on_device())), {3}));
  empty_cache(device());
  EXPECT_EQ(memory_stats(device()).reserved_bytes, memory_stats(device()).used_bytes);
}

}  // namespace
}  // namespace spool::testing
