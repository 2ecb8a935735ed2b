#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Modules);

struct Net : nn::Module {
  nn::Conv2d& conv = child("conv", nn::Conv2d(1, 4, 3, {.stride = 1, .padding = 1, .bias = false}));
  nn::BatchNorm2d& bn = child("bn", nn::BatchNorm2d(4));
  nn::Dropout& drop = child("drop", nn::Dropout(0.1));
  nn::Linear& fc = child("fc", nn::Linear(36, 2));

  Tensor operator()(const Tensor& x) { return fc(drop(flatten(max_pool2d(relu(bn(conv(x))), 2), 1))); }
};

static_assert(std::is_move_constructible_v<Net> && !std::is_copy_constructible_v<Net>);

std::string names_of(const StateDict& tensors) {
  std::string names;
  for (const auto& [name, tensor] : tensors) names += name + to_string(tensor.shape()) + " ";
  return names;
}

int64_t parameter_count(const nn::Module& module) {
  int64_t count = 0;
  for (const Tensor& each : module.parameters()) count += each.numel();
  return count;
}

TEST(Module, NamesAreThoseOfPyTorch) {
  const Net net;
  EXPECT_EQ(names_of(net.named_parameters()),
            "conv.weight[4, 1, 3, 3] bn.weight[4] bn.bias[4] fc.weight[2, 36] fc.bias[2] ");
  EXPECT_EQ(names_of(net.named_buffers()), "bn.running_mean[4] bn.running_var[4] bn.num_batches_tracked[] ");
  const nn::Sequential sequence(
      nn::Embedding(5, 3), [](const Tensor& x) { return tanh(x); }, nn::Linear(3, 2, {.bias = false}));
  EXPECT_EQ(names_of(sequence.named_parameters()), "0.weight[5, 3] 2.weight[2, 3] ");
  EXPECT_EQ(names_of(nn::GRU(2, 3, {.bias = false, .bidirectional = true}).named_parameters()),
            "weight_ih_l0[9, 2] weight_hh_l0[9, 3] weight_ih_l0_reverse[9, 2] weight_hh_l0_reverse[9, 3] ");
}

TEST(Module, MistakesAreNamed) {
  struct Twice : nn::Module {
    Tensor& first = param("w", ones({1}));
    Tensor& second = param("w", ones({1}));
  };
  EXPECT_ERROR(Twice(), "\"w\"", "taken");
  EXPECT_ERROR(nn::Linear(0, 3), "Linear", "in_features");
  EXPECT_ERROR(nn::Conv2d(4, 6, 3, {.groups = 4}), "Conv2d", "groups");
  const Net net;
  net.fc.bias = zeros({2});
  EXPECT_ERROR(net.parameters(), "fc.bias", "parameter()");
}

TEST(Models, HaveThePublishedParameterCounts) {
  const models::ResNet resnet18 = models::resnet18();
  EXPECT_EQ(parameter_count(resnet18), 11'689'512);
  EXPECT_NE(names_of(resnet18.named_parameters()).find("layer2.0.downsample.0.weight[128, 64, 1, 1]"),
            std::string::npos);
  EXPECT_EQ(parameter_count(models::resnet50()), 25'557'032);
}

TEST_P(Modules, AMovedModelLearnsWithAnOptimizerMadeEarlier) {
  Net original;
  optim::SGD sgd(original.parameters(), {.lr = optim::cosine(0.1, 60), .momentum = 0.9});
  Net model = std::move(original);
  model.to(device());
  const Tensor labels = randint(2, {32}, {.device = device()});
  const Tensor images = randn({32, 1, 6, 6}, on_device()) + labels.reshape({32, 1, 1, 1});
  for (int step = 0; step < 60; ++step) {
    for (auto [param, grad] : backward(cross_entropy(model(images), labels))) sgd.apply(param, grad);
    sgd.step();
  }
  model.eval();
  EXPECT_TRUE(near(argmax(model(images), 1), labels, 0));
  EXPECT_TRUE(near(model(images), model(images), 0));
}

TEST_P(Modules, FrozenPartsGetNoGradientsAndKeepTheirStatistics) {
  Net model;
  model.to(device());
  model.freeze();
  model.fc.unfreeze();
  model.train();
  EXPECT_EQ(backward(sum(model(randn({3, 1, 6, 6}, on_device())))).collect().size(), 2U);
  EXPECT_TRUE(holds(model.bn.running_mean, {0, 0, 0, 0}, 0));
}

TEST_P(Modules, AResNetsGradientsAreTheSameInF32AndF64) {
  const auto grads_in = [](DType dtype, Device where) {
    manual_seed(2);
    models::ResNet model({.depths = {1, 1}, .width = 16}, {.num_classes = 5});
    model.to(dtype);
    model.to(where);
    const Tensor loss = cross_entropy(model(randn({4, 3, 40, 36}).to(dtype).to(where)), arange(4).to(where));
    return gradients({loss}, model.parameters());
  };
  EXPECT_TRUE(near(grads_in(DType::f32, device()), grads_in(DType::f64, Device::cpu()), 1e-4));
}

}  // namespace
}  // namespace spool::testing
