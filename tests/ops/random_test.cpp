#include <algorithm>

#include "src/ir/philox.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Random);

TEST(Philox, GivesThePublishedBlockForZeroKeyAndCounter) {
  constexpr PhiloxBlock kBlock = philox(0, 0);
  EXPECT_EQ(std::vector(kBlock.word, kBlock.word + 4),
            (std::vector{0x6627E8D5U, 0xE169C58DU, 0xBC57AC4CU, 0x9B00DBD8U}));
}

TEST_P(Random, IsTheSameOnEveryDeviceAndThreadCount) {
  const auto draw = [](Device where) {
    manual_seed(5);
    return Tensors{rand({100'003}, {.device = where}), rand({7}, {.dtype = DType::f64, .device = where}),
                   randint(1000, {50'001}, {.device = where}), randperm(100, {.device = where}),
                   dropout(ones({999}, {.device = where}))};
  };
  const int threads = get_num_threads();
  set_num_threads(1);
  const Tensors alone = draw(Device::cpu());
  set_num_threads(3);
  EXPECT_TRUE(near(draw(device()), alone, 0));
  set_num_threads(threads);
}

TEST_P(Random, ResumesFromASavedState) {
  const Tensor first = randn({5}, on_device());
  const RandomState state = get_rng_state();
  const Tensor second = randn({5}, on_device());
  set_rng_state(state);
  EXPECT_TRUE(near(randn({5}, on_device()), second, 0));
  EXPECT_FALSE(near(first, second));
}

TEST_P(Random, HasTheRightDistributions) {
  const Shape many{200'000};
  const Tensor normal = randn(many, on_device());
  EXPECT_TRUE(holds(stack({mean(normal), var(normal), mean(pow(normal, 4)) / 3}), {0, 1, 1}, 0.03));
  const Tensor uniform = rand(many, on_device(DType::bf16));
  EXPECT_LT(max(uniform).item<float>(), 1);
  EXPECT_TRUE(holds(mean(uniform), {0.5}, 0.01));
  const Tensor dice = randint(6, many, {.device = device()});
  EXPECT_TRUE(holds(stack({min(dice), max(dice)}), {0, 5}, 0));
  const Tensor dropped = dropout(ones(many, on_device()), {.p = 0.2});
  EXPECT_TRUE(holds(stack({mean(dropped), max(dropped)}), {1, 1.25}, 0.01));
  EXPECT_TRUE(holds(dropout(ones({2}, on_device()), {.p = 1}), {0, 0}, 0));
  const std::vector<int64_t> order = randperm(50, {.device = device()}).to_vector<int64_t>();
  EXPECT_TRUE(std::ranges::is_permutation(order, arange(50).to_vector<int64_t>()));
  EXPECT_FALSE(std::ranges::is_sorted(order));
}

}  // namespace
}  // namespace spool::testing
