// Trains ResNet-20 on Fashion-MNIST, and exports it to ONNX.

#include <fmt/format.h>
#include <spool/spool.h>

#include "examples/support/files.h"
#include "examples/support/loss_chart.h"
#include "examples/support/mnist.h"
#include "examples/support/program.h"
#include "examples/support/progress.h"
#include "examples/support/run_mode.h"

using namespace spool;
using support::LabelledImages;

namespace {

struct Settings {
  std::string data = DEFAULT_DATA;
  int epochs = 3;
  int batch = 128;
  double rate = 0.2;
  std::string device = "auto";
  std::string output = "resnet.onnx";
  std::uint64_t seed = 0;
  support::RunMode mode;
};

/// Takes pixels from 0 to 1. The normalization is part of the model, so that it is exported with it.
struct Classifier : nn::Module {
  models::ResNet& resnet =
      child("resnet", models::resnet20({.num_classes = LabelledImages::kClasses, .in_channels = 1}));

  Tensor operator()(const Tensor& images) { return resnet((images - 0.286) / 0.353); }
};

double accuracy(Classifier& model, const LabelledImages& data, int batch) {
  const NoGrad inference;
  model.eval();
  auto predict = compile([&](const Tensor& images) { return argmax(model(images / 255), 1); });
  std::vector<Tensor> predictions;
  for (const Tensor& images : split(data.images, batch)) predictions.push_back(predict(images));
  model.train();
  return mean((cat(predictions) == data.labels).to(DType::f64)).item<double>();
}

void train(const Settings& settings) {
  support::require_writable(settings.output);
  const Device device = Device::parse(settings.device);
  const LabelledImages training = support::read_mnist(settings.data, "train", device);
  const LabelledImages test = support::read_mnist(settings.data, "t10k", device);
  const int64_t count = training.labels.size(0);
  fmt::print("{} images on {}: {}\n", count, to_string(device), describe(device));

  manual_seed(settings.seed);
  Classifier model;
  model.to(device);
  const int64_t steps_per_epoch = (count + settings.batch - 1) / settings.batch;
  optim::SGD sgd(model.parameters(), {.lr = optim::one_cycle(settings.rate, settings.epochs * steps_per_epoch),
                                      .momentum = 0.9,
                                      .weight_decay = 5e-4,
                                      .nesterov = true});

  const auto step = [&](const Tensor& chosen) {
    const Autocast precision(settings.mode.dtype());
    const Tensor images = index_select(training.images, 0, chosen) / 255;
    Tensor loss = cross_entropy(model(images), index_select(training.labels, 0, chosen));
    sgd.step(backward(loss));
    return loss;
  };
  auto compiled_step = compile(step);

  support::Progress progress(settings.epochs, steps_per_epoch, "images");
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    for (const Tensor& chosen : split(randperm(count, {.device = device}), settings.batch)) {
      progress.step(settings.mode.eager ? step(chosen) : compiled_step(chosen), chosen.size(0));
    }
    fmt::print("test accuracy: {:.2f}%\n", 100 * accuracy(model, test, settings.batch));
  }

  const Tensor example = test.images.slice(0, 0, 1) / 255;
  onnx::save(settings.output, model, {example}, {.inputs = {{"image", {"batch"}}}, .outputs = {"logits"}});
  fmt::print("wrote {} and {}\n", settings.output,
             support::write_loss_chart(settings.output, progress.losses()).string());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains ResNet-20 on Fashion-MNIST, and exports it to ONNX.", "train_resnet");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", settings.data, "A folder with the four IDX files of Fashion-MNIST or MNIST");
  app.add_option("--epochs", settings.epochs)->check(CLI::Range(1, 1'000'000));
  app.add_option("--batch", settings.batch)->check(CLI::Range(1, 1'000'000));
  app.add_option("--lr", settings.rate, "The peak learning rate");
  app.add_option("--device", settings.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--output", settings.output, "The ONNX file; the loss curve goes beside it");
  app.add_option("--seed", settings.seed);
  settings.mode.add_flags(app);
  return support::run_program(app, argc, argv, [&] { train(settings); });
}
