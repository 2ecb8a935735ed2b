// Writing trains a model and stores it. Reading checks the files, and may run on another kind of processor.

#include <cstdlib>
#include <iostream>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

constexpr double kTolerance = 1e-5;

std::filesystem::path stored(const std::string& name) {
  const char* folder = std::getenv("SPOOL_TEST_PORTABLE_MODEL");
  if (folder == nullptr) throw Error("set SPOOL_TEST_PORTABLE_MODEL to the model's folder");
  std::filesystem::create_directories(folder);
  return std::filesystem::path(folder) / name;
}

/// Has a layer of each family of kernels.
struct Net : nn::Module {
  nn::Conv2d& conv = child("conv", nn::Conv2d(3, 16, 3, {.padding = 1}));
  nn::BatchNorm2d& norm = child("norm", nn::BatchNorm2d(16));
  nn::LSTM& lstm = child("lstm", nn::LSTM(16, 24));
  nn::TransformerEncoderLayer& encoder = child("encoder", nn::TransformerEncoderLayer(24, 4, {.dim_feedforward = 40}));
  nn::Linear& head = child("head", nn::Linear(24, 3));

  Tensor operator()(const Tensor& images) {
    const Tensor features = max_pool2d(gelu(norm(conv(images))), 2);
    return head(mean(encoder(lstm(features.flatten(2).permute({2, 0, 1})).output), 0));
  }
};

struct Training {
  /// On new random images, whose label is their brightest channel. Returns the loss.
  Tensor step() {
    const Tensor brightness = randn({16, 3, 1, 1});
    const Tensor loss = cross_entropy(model(brightness + randn({16, 3, 8, 8})), argmax(brightness.flatten(1), 1));
    for (auto [param, grad] : backward(loss)) adam.apply(param, grad);
    adam.step();
    return detach(loss);
  }

  Net model;
  optim::Adam adam{model.parameters(), {.lr = 0.002}};
};

void store(const Tensor& tensor, const std::string& name) { save(stored(name + ".safetensors"), {{name, tensor}}); }
Tensor stored_tensor(const std::string& name) { return load(stored(name + ".safetensors")).at(0).tensor; }

void expect_stored(const Tensor& actual, const std::string& name) {
  const Tensor expected = stored_tensor(name);
  ASSERT_TRUE(near(actual, expected, kTolerance));
  std::cout << name << ": the largest difference is " << max(abs(actual - expected)).item<double>()
            << ", in values up to " << max(abs(expected)).item<double>() << '\n';
}

TEST(Writing, ATrainedModel) {
  manual_seed(1);
  Training training;
  for (int step = 0; step < 60; ++step) training.step();
  const Tensor images = randn({32, 3, 1, 1}) + randn({32, 3, 8, 8});
  onnx::save(stored("model.onnx"), training.model, {images}, {.inputs = {{"images", {"batch"}}}});
  save_checkpoint(stored("run.ckpt"), training.model, training.adam);

  training.model.eval();
  const Tensor logits = detach(training.model(images));
  training.model.train();
  const Tensor losses = stack({training.step(), training.step()});
  const Tensor is_right = argmax(logits, 1) == argmax(mean(images, {2, 3}), 1);
  EXPECT_GT(mean(is_right.to(DType::f32)).item<double>(), 0.6);  // Guessing gives a third.
  store(images, "images");
  store(logits, "logits");
  store(losses, "losses");
}

TEST(Reading, TheOnnxFileGivesTheSameOutputs) {
  expect_stored(onnx::load(stored("model.onnx"))(stored_tensor("images")).at(0), "logits");
}

TEST(Reading, TheCheckpointGivesTheSameOutputs) {
  Training training;
  load_checkpoint(stored("run.ckpt"), training.model, training.adam);
  training.model.eval();
  expect_stored(training.model(stored_tensor("images")), "logits");
}

TEST(Reading, TrainingGoesOnWithTheSameRandomNumbersAndMoments) {
  Training training;
  load_checkpoint(stored("run.ckpt"), training.model, training.adam);
  expect_stored(stack({training.step(), training.step()}), "losses");
}

}  // namespace
}  // namespace spool::testing
