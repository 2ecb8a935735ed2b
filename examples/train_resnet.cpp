// Trains ResNet-20 on Fashion-MNIST, and exports it to ONNX. Under mpirun, the ranks share each batch.

#include <fmt/format.h>
#include <spool/spool.h>

#include "examples/support/accuracy.h"
#include "examples/support/mnist.h"
#include "examples/support/progress.h"
#include "examples/support/run.h"

using namespace spool;

namespace {

/// Takes pixels from 0 to 1. The normalization is part of the model, so that it is exported with it.
struct Classifier : nn::Module {
  models::ResNet& resnet = child("resnet", models::resnet20({.num_classes = support::kMnistClasses, .in_channels = 1}));

  Tensor operator()(const Tensor& images) { return resnet((images - 0.286) / 0.353); }
};

void train(support::Run& run, const std::string& folder, int batch) {
  const data::Dataset<2> training = support::read_mnist(folder, "train", run.device);
  data::Loader loader(training, {.batch_size = batch, .shuffle = true, .shard = distributed::shard()});
  data::Loader test(support::read_mnist(folder, "t10k", run.device),
                    {.batch_size = batch, .shard = distributed::shard()});
  run.announce(fmt::format("{} images", training.size()));

  Classifier model;
  model.to(run.device);
  optim::SGD sgd(model.parameters(), {.lr = optim::one_cycle(run.rate, run.epochs * loader.size()),
                                      .momentum = 0.9,
                                      .weight_decay = 5e-4,
                                      .nesterov = true});
  distributed::DataParallel parallel(model, sgd);
  auto step = run.fast([&](const Tensor& images, const Tensor& labels) {
    Tensor loss = cross_entropy(model(images / 255), labels);
    parallel.step(backward(loss), loader.share());
    return loss;
  });

  support::Progress progress(run.epochs, loader.size(), "images");
  run.keep(model, sgd, loader, progress);
  while (loader.epoch() < run.epochs) {
    for (auto [images, labels] : loader) {
      progress.step(step(images, labels), labels.size(0));
      run.stop_if_interrupted();
    }
    parallel.average_buffers();
    run.save();
    const double accuracy = support::accuracy(model, test, [&](const Tensor& images) { return model(images / 255); });
    support::say(fmt::format("test accuracy: {:.2f}%", 100 * accuracy));
  }

  run.finish(progress.losses(), [&](const std::string& path) {
    onnx::save(path, model, {training[0][0].unsqueeze(0) / 255},
               {.inputs = {{"image", {"batch"}}}, .outputs = {"logits"}});
  });
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("train_resnet", "Trains ResNet-20 on Fashion-MNIST, and exports it to ONNX.", 3, 0.2, "resnet.onnx");
  std::string folder = DEFAULT_DATA;
  int batch = 128;
  run.flag("--data", folder, "A folder with the four IDX files of Fashion-MNIST or MNIST");
  run.flag("--batch", batch);
  return run.main(argc, argv, [&] { train(run, folder, batch); });
}
