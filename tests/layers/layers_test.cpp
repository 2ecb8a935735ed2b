#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Layers);

TEST_P(Layers, InitializersHaveTheirDeviations) {
  manual_seed(0);
  const Tensor weight = parameter(zeros({200, 50, 2, 2}, on_device()));
  const auto expect_deviation = [&](double expected) {
    EXPECT_NEAR(stddev(weight).item<double>() / expected, 1, 0.02);
  };
  nn::init::xavier_uniform_(weight, 2);
  expect_deviation(2 * std::sqrt(2.0 / 1000));
  nn::init::xavier_normal_(weight);
  expect_deviation(std::sqrt(2.0 / 1000));
  nn::init::kaiming_uniform_(weight, {.negative_slope = 1});
  expect_deviation(std::sqrt(1.0 / 200));
  nn::init::kaiming_normal_(weight, {.mode = nn::init::Fan::out});
  expect_deviation(std::sqrt(2.0 / 800));
  nn::init::trunc_normal_(weight);
  expect_deviation(0.8796);
  EXPECT_LE(max(abs(weight)).item<double>(), 2);
  EXPECT_ERROR(nn::init::trunc_normal_(weight, 0, 1, 5, 6), "too little");
}

TEST_P(Layers, OrthogonalWeightsAreOrthogonal) {
  const Tensor tall = zeros({12, 5}, on_device());
  nn::init::orthogonal_(tall, 2);
  EXPECT_TRUE(near(matmul(tall.transpose(0, 1), tall), 4 * eye(5)));
}

TEST_P(Layers, APaddingRowStaysZero) {
  nn::Embedding embed(3, 2, {.padding_idx = -3});
  embed.to(device());
  EXPECT_TRUE(holds(embed.weight[0], {0, 0}));
  EXPECT_TRUE(holds(gradients({sum(embed(integers({0, 2, 0})))}, {embed.weight})[0], {0, 0, 0, 0, 1, 1}));
}

TEST_P(Layers, ASnapshotIsADeepCopy) {
  nn::Sequential net(nn::Linear(2, 3), nn::BatchNorm1d(3));
  net.to(device());
  const Tensor x = randn({4, 2}, on_device());
  const auto best = snapshot(net);
  net.eval();
  const Tensor before = net(x);
  net.train();
  optim::SGD(net.parameters(), {.lr = 1}).step(backward(sum(exp(net(x)))));
  restore(net, best);
  net.eval();
  EXPECT_TRUE(near(net(x), before, 0));
}

TEST(Summary, CountsWhatIsTrained) {
  nn::Sequential net(nn::Linear(2, 3), nn::ReLU(), nn::Linear(3, 1, {.bias = false}));
  net.get_submodule("0").freeze();
  EXPECT_EQ(summary(net),
            "Module  Parameters  Shapes\n"
            "0                9  weight [3, 2], bias [3] (frozen)\n"
            "2                3  weight [1, 3]\n"
            "12 parameters in 0.0 MB, of which 3 are trained\n");
  EXPECT_ERROR(net.get_submodule("0.weight"), "weight");
}

}  // namespace
}  // namespace spool::testing
