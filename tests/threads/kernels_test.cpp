#include <cblas.h>
#include <omp.h>

#include <limits>
#include <thread>

#include "tests/threads/workloads.h"

// CMakeLists.txt runs these under each OpenMP setting that can withhold threads.

namespace spool::testing {
namespace {

struct Case {
  Workload workload;
  Tensors on_one_thread;
};

const std::vector<Case>& cases() {
  static const auto all = [] {
    set_num_threads(1);
    std::vector<Case> made;
    for (const Workload& workload : make_workloads()) made.push_back({workload, workload.run()});
    return made;
  }();
  return all;
}

/// As `near`, but quick for large tensors that are equal.
AssertionResult agree(const Tensors& actual, const Tensors& expected, double tolerance) {
  const auto values = [](const Tensor& tensor) { return tensor.to_vector<double>(); };
  if (std::ranges::equal(actual, expected, {}, values, values)) return ::testing::AssertionSuccess();
  return near(actual, expected, tolerance);
}

void expect_right_results() {
  for (const auto& [workload, expected] : cases())
    EXPECT_TRUE(agree(workload.run(), expected, workload.tolerance)) << workload.name;
}

/// Makes the references on one thread, and then asks for three.
class Threads : public ::testing::Test {
 protected:
  void SetUp() override {
    cases();
    set_num_threads(3);
  }
};

class ThreadCounts : public Threads, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(With, ThreadCounts, ::testing::Values(1, 3, 16, 64), ::testing::PrintToStringParamName());

TEST_P(ThreadCounts, EveryKernelIsRightAndRepeats) {
  set_num_threads(GetParam());
  for (const auto& [workload, expected] : cases()) {
    const Tensors results = workload.run();
    EXPECT_TRUE(agree(results, expected, workload.tolerance)) << workload.name;
    EXPECT_TRUE(agree(workload.run(), results, 0)) << workload.name;
  }
}

TEST_F(Threads, KernelsAreRightInsideAUsersParallelRegion) {
  // The compiled functions pack their weights for three threads first.
  expect_right_results();
  for (const int team : {1, 2}) {
#pragma omp parallel num_threads(team)
    expect_right_results();
  }
  // A barrier in a kernel would wait for the threads that run none.
#pragma omp parallel num_threads(3)
  {
#pragma omp single
    expect_right_results();
  }
  expect_right_results();
}

TEST_F(Threads, KernelsAreRightOnAUsersOwnThreads) {
  std::thread other(expect_right_results);
  expect_right_results();
  other.join();
}

TEST_F(Threads, SettingsThatChangeInTheProgramAreFollowedAndKept) {
  const int threads = omp_get_max_threads();
  const int levels = omp_get_max_active_levels();
  const int was_dynamic = omp_get_dynamic();
  expect_right_results();
  omp_set_max_active_levels(0);
  expect_right_results();
  omp_set_max_active_levels(levels);
  omp_set_dynamic(1);
  expect_right_results();
  EXPECT_NE(omp_get_dynamic(), 0);
  EXPECT_EQ(omp_get_max_threads(), threads);
  omp_set_dynamic(was_dynamic);
}

TEST_F(Threads, AThreadCountThatOtherCodeGaveOpenBlasDoesNoHarm) {
  const int threads = omp_get_max_threads();
  openblas_set_num_threads(8);
  omp_set_num_threads(threads);
  expect_right_results();
}

TEST_F(Threads, EveryWorkerFlushesSubnormalsOnlyWithinAKernelOnX86) {
#ifdef __x86_64__
  constexpr bool kFlushes = true;
#else
  constexpr bool kFlushes = false;
#endif
  // The workers are started outside any kernel, and so without flushing.
  const auto count_flushing_threads = [] {
    int count = 0;
#pragma omp parallel num_threads(3) reduction(+ : count)
    {
      const volatile float smallest = std::numeric_limits<float>::min();
      count += smallest / 2 == 0 ? 1 : 0;
    }
    return count;
  };
  EXPECT_EQ(count_flushing_threads(), 0);
  for (const auto& [dtype, tiny] : {std::pair(DType::f32, 1e-21), std::pair(DType::f64, 1e-160)}) {
    const Tensor matrix = full({260, 260}, tiny, {.dtype = dtype});
    const Tensor images = full({4, 8, 24, 24}, tiny, {.dtype = dtype});
    for (const Tensor& result : {matrix * matrix, matmul(matrix, matrix), matmul(matrix.slice(0, 0, 128), matrix),
                                 conv2d(images, full({8, 8, 5, 5}, tiny, {.dtype = dtype}))}) {
      EXPECT_EQ(std::ranges::count(result.to_vector<double>(), 0), kFlushes ? result.numel() : 0)
          << dtype << ' ' << result.shape();
    }
  }
  EXPECT_EQ(count_flushing_threads(), 0);
}

}  // namespace
}  // namespace spool::testing
