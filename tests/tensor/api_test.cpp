#include <sstream>

#include "tests/support/testing.h"

// The documented ways to call Spool, as users write them.

namespace spool::testing {
namespace {

TEST(Api, TensorsAndGradients) {
  std::ostringstream out;
  manual_seed(0);
  Tensor a = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  Tensor b = randn({3, 4}, {.dtype = DType::f32, .device = Device::cpu()});
  Tensor c = relu(matmul(a, b) * 2 + 1).reshape({-1, 2});
  std::vector<float> means = mean(c, {0}).to_vector<float>();
  EXPECT_NEAR(sum(c).item<float>(), 4 * (means[0] + means[1]), 1e-4);
  out << c.shape() << c.size(0) << c.to(DType::f64).to(Device::best());
  EXPECT_TRUE(out.str().starts_with("[4, 2]4[["));

  Tensor x = parameter(full({4}, 2.0)), y = parameter(full({4}, 9.0));
  for (auto [param, grad] : backward(sum(x * sqrt(y)))) EXPECT_TRUE(holds(grad[0], {param.is(x) ? 3 : 1.0 / 3}));
  std::vector<Tensor> g = gradients({x + sqrt(y), log(x)}, {x, y}, {.seeds = {ones({4}), ones({4})}});
  EXPECT_TRUE(holds(g[0][0], {1.5}));
}

TEST(Api, RecurrentLayers) {
  nn::LSTM lstm(8, 16, {.num_layers = 2, .bidirectional = true});
  const Tensor sequence = randn({3, 5, 8});
  const Tensor targets = randint(32, {3, 5});
  auto [out, h, c] = lstm(sequence);
  auto [out2, h2, c2] = lstm(sequence, {h, c});
  auto [steps, h3, c3] = lstm(std::vector<Tensor>{sequence[0], sequence[1], sequence[2]}, {h, c});
  EXPECT_EQ(out.shape(), (Shape{3, 5, 32}));
  Tensor loss = cross_entropy(steps[0], targets[0]);
  for (int t = 1; t < std::ssize(steps); ++t) loss = loss + cross_entropy(steps[t], targets[t]);
  EXPECT_TRUE(near(loss, 3 * cross_entropy(out2.flatten(0, 1), targets.flatten())));
}

TEST(Api, CompiledModulesAndShapes) {
  nn::Linear model(3, 2);
  const Tensor x = randn({4, 3});
  EXPECT_TRUE(near(compile(std::ref(model))(x), model(x)));
  auto specs = infer_shapes([&](const auto& inputs) { return std::vector{model(inputs[0])}; }, {{{64, 3}}});
  EXPECT_EQ(specs[0].shape, (Shape{64, 2}));
}

}  // namespace
}  // namespace spool::testing
