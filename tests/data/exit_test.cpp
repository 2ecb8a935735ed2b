#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

using namespace std::chrono_literals;

constexpr int kWorkedDuringExit = 3;

/// A global of the program, which the first sample makes. It fails the process if a sample is read as it is destroyed.
struct Table {
  ~Table() {
    const int before = reads;
    std::this_thread::sleep_for(20ms);
    if (reads != before) std::_Exit(kWorkedDuringExit);
  }

  std::atomic<int> reads = 0;
};

enum class Exit : std::uint8_t { in_the_loop, in_a_worker, in_another_thread };

void exit_early(Exit where) {
  const data::Dataset samples(100'000, [where](int64_t index) {
    static Table table;
    std::this_thread::sleep_for(1ms);
    ++table.reads;
    if (where == Exit::in_a_worker && index == 10) std::exit(0);
    return std::array{data::resize(rand({3, 16, 16}), 8)};
  });
  data::Loader loader(samples, {.batch_size = 2, .num_workers = 3, .prefetch_factor = 1000});
  for ([[maybe_unused]] const auto& batch : loader) {
    if (where == Exit::in_the_loop) std::exit(0);
    if (where == Exit::in_another_thread && loader.position() == 4) std::thread([] { std::exit(0); }).join();
  }
}

TEST(LoaderDeathTest, WorkersRestBeforeGlobalsAreDestroyed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Exit where : {Exit::in_the_loop, Exit::in_a_worker, Exit::in_another_thread})
    EXPECT_EXIT(exit_early(where), ::testing::ExitedWithCode(0), "");
}

TEST(Loader, ALoopOutlivesTheThreadThatBeganIt) {
  data::Loader loader(data::Dataset(50, [](int64_t index) { return std::array{full({}, index)}; }), {.num_workers = 2});
  std::optional<data::Loader<1>::Iterator> batch;
  std::thread([&] { batch.emplace(loader); }).join();
  int64_t next = 0;
  for (; *batch != loader.end(); ++*batch) EXPECT_EQ((**batch)[0].item<int64_t>(), next++);
  EXPECT_EQ(next, 50);
}

}  // namespace
}  // namespace spool::testing
