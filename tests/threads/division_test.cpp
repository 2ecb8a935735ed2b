#include "kernels/cpu/gemm/partition.h"
#include "tests/support/testing.h"

// How the kernels divide their work among more threads than this machine may have.

namespace spool::testing {
namespace {

class ManyThreads : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(With, ManyThreads, ::testing::Values(16, 64), ::testing::PrintToStringParamName());

constexpr int64_t kLanes = 16;

/// The largest part over an equal share of the work.
double imbalance(const cpu::MatmulSizes& sizes, const cpu::Partition& parts, int threads) {
  const int64_t units = ceil_div(sizes.columns, sizes.column_unit);
  const int64_t largest =
      ceil_div(sizes.rows, parts.rows) * ceil_div(units, parts.columns) * ceil_div(sizes.depth, parts.depth);
  return static_cast<double>(largest * threads) / static_cast<double>(sizes.rows * units * sizes.depth);
}

// Direct convolutions and their weights' gradients are divided as these matmuls are.
TEST_P(ManyThreads, GetEqualPartsOfAMatmul) {
  for (const auto& [rows, columns, depth] : std::vector<std::array<int64_t, 3>>{{4096, 768, 768},
                                                                                {700, 10'000, 650},
                                                                                {32, 4096, 4096},
                                                                                {100'352, 64, 576},
                                                                                {64, 256, 100'352},
                                                                                {392, 2048, 512}}) {
    const cpu::MatmulSizes sizes{rows, columns, depth, kLanes, kLanes, 0.5, true};
    const cpu::Partition parts = cpu::partition_matmul(sizes, GetParam());
    EXPECT_LE(parts.count(), GetParam());
    EXPECT_LT(imbalance(sizes, parts, GetParam()), 1.15) << rows << " x " << columns << " x " << depth;
  }
}

TEST_P(ManyThreads, GetEqualPartsOfARecurrentStep) {
  for (const auto& [batch, hidden] : std::vector<std::array<int64_t, 2>>{{64, 1024}, {256, 64}, {32, 512}, {4, 2048}}) {
    const cpu::MatmulSizes sizes{batch, hidden, hidden, kLanes, kLanes, 0, false};
    const cpu::Partition parts = cpu::partition_steps(sizes, 4, GetParam());
    EXPECT_LE(parts.count(), GetParam());
    EXPECT_LT(imbalance(sizes, parts, GetParam()), 1.15) << batch << " x " << hidden;
  }
}

TEST_P(ManyThreads, NeedLittleMoreMemoryThanOne) {
  using Function = std::function<Tensor(const Tensor&, const Tensor&)>;
  const Function padded = [](const Tensor& x, const Tensor& weight) { return conv2d(x, weight, {}, {.padding = 1}); };
  const std::vector<std::tuple<std::string, Shape, Shape, Function>> cases{
      {"matmul", {2048, 512}, {512, 512}, [](const Tensor& a, const Tensor& b) { return matmul(a, b); }},
      {"Winograd", {8, 128, 16, 16}, {128, 128, 3, 3}, padded},
      {"direct", {8, 64, 16, 16}, {128, 64, 5, 5}, padded},
      {"attention",
       {1, 1024, 32},
       {1, 1024, 32},
       [](const Tensor& query, const Tensor& key) { return scaled_dot_product_attention(query, key, key); }},
  };
  // Each thread may have blocks that fit its cache, but no copy of a result.
  constexpr std::size_t kBytesPerThread = 384 << 10;
  for (const auto& [name, first, second, function] : cases) {
    const Tensors inputs{parameter(randn(first)), parameter(randn(second))};
    std::array<std::size_t, 2> peaks{};
    for (const int index : {0, 1}) {
      set_num_threads(index == 0 ? 1 : GetParam());
      reset_peak_memory_stats(Device::cpu());
      const Tensors grads = gradients({sum(function(inputs[0], inputs[1]))}, inputs);
      peaks[index] = memory_stats(Device::cpu()).peak_bytes;
    }
    EXPECT_LT(peaks[1], peaks[0] + (std::size_t{4} << 20) + GetParam() * kBytesPerThread) << name;
  }
}

}  // namespace
}  // namespace spool::testing
