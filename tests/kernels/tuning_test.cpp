#include "kernels/cuda/codegen/tuning.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "kernels/cuda/codegen/disk_cache.h"
#include "spool/error.h"

namespace spool::cuda {
namespace {

class Tuning : public ::testing::Test {
 protected:
  void SetUp() override { setenv("SPOOL_CACHE_DIR", folder.c_str(), 1); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  /// A time of 0 stands for a candidate that does not work.
  std::optional<int> choose(std::string_view key, const std::vector<float>& times, int most_timed = 3) {
    timed = 0;
    return choose_fastest(key,
                          {static_cast<int>(times.size()), most_timed, [&](int each) { return times.at(each) > 0; },
                           [&](int each) { return ++timed, times.at(each); }, agrees});
  }

  std::filesystem::path folder = std::filesystem::temp_directory_path() / ("spool-cache-" + std::to_string(getpid()));
  int timed = 0;
  std::function<bool(int, int)> agrees = [](int /*candidate*/, int /*plain*/) { return true; };
};

TEST_F(Tuning, TimesAJobOnce) {
  EXPECT_EQ(choose("job", {5, 0, 3, 4, 1}), 2);
  EXPECT_EQ(timed, 3);
  EXPECT_EQ(choose("job", {1, 1, 9}), 2);
  EXPECT_EQ(timed, 0);
  EXPECT_EQ(choose("another job", {1, 1, 9}), 0);
}

TEST_F(Tuning, TimesAgainWhenTheKeptChoiceIsOfNoUse) {
  EXPECT_EQ(choose("job", {5, 4, 3}), 2);
  EXPECT_EQ(choose("job", {5, 4, 0}), 1);
  EXPECT_EQ(choose("job", {5}), 0);
  CacheEntry("checked-choices", "job").write("damaged");
  EXPECT_EQ(choose("job", {5, 4}), 1);
  EXPECT_EQ(choose("job", {0, 0}), std::nullopt);
}

TEST_F(Tuning, KeepsOnlyWhatAgreesWithTheFirstThatWorks) {
  agrees = [](int candidate, int plain) { return plain == 1 && candidate != 3; };
  EXPECT_EQ(choose("job", {0, 5, 4, 3}), 2);
  agrees = [](int /*candidate*/, int /*plain*/) { return false; };
  EXPECT_EQ(choose("another job", {0, 5, 4, 3}), 1);
}

TEST_F(Tuning, AChoiceThatCouldNotBeCheckedIsNeitherTakenNorKept) {
  agrees = [](int /*candidate*/, int /*plain*/) -> bool { throw OutOfMemory("none left"); };
  EXPECT_EQ(choose("job", {5, 4}), 0);
  agrees = [](int /*candidate*/, int /*plain*/) { return true; };
  EXPECT_EQ(choose("job", {5, 4}), 1);
}

TEST_F(Tuning, WithoutTimingTheFirstThatWorksIsTaken) {
  EXPECT_EQ(choose("job", {0, 4, 3}), 2);
  EXPECT_EQ(choose("job", {0, 4, 3}, 1), 1);
  EXPECT_EQ(timed, 0);
}

}  // namespace
}  // namespace spool::cuda
