// Trains ResNet-20 on Fashion-MNIST, or any classifier of the zoo on CIFAR or a folder of images, and exports it to
// ONNX. Under mpirun, the ranks share each batch.

#include <fmt/format.h>
#include <spool/spool.h>

#include "examples/support/image_sets.h"
#include "examples/support/run.h"

using namespace spool;

namespace {

struct Settings {
  support::ImageSetOptions images{.folder = DEFAULT_DATA};
  std::string model = "resnet-20";
  int batch = 128;
};

/// Takes pixels from 0 to 1. The normalization is part of the model, so that it is exported with it.
struct Classifier : nn::Module {
  Classifier(const std::string& name, const support::ImageSet& set)
      : net(child("resnet", models::create(name, {.num_classes = set.classes, .in_channels = set.shape[0]}))),
        mean(set.mean),
        stddev(set.stddev) {}

  Tensor operator()(const Tensor& images) { return net((images - mean) / stddev); }

  nn::Sequential& net;
  double mean;
  double stddev;
};

bool is_for_small_images(const std::string& model) {
  return model == "resnet-20" || model == "resnet-32" || model == "resnet-56";
}

/// Unless --size is given, images get a size that suits the model.
support::ImageSetOptions suited_to(const std::string& model, support::ImageSetOptions images) {
  if (is_for_small_images(model)) {
    images.folder_size = 32;
  } else {
    images.smallest_size = model == "inception-v3" || model == "xception" ? 299 : model == "overfeat" ? 231 : 32;
  }
  return images;
}

void train(support::Run& run, const Settings& settings) {
  const support::ImageSet set = support::read_image_set(suited_to(settings.model, settings.images), run.device);
  // Batch norm cannot learn from a last batch of one image that has shrunk to one pixel.
  const bool ends_with_one = set.training.size() > 1 && set.training.size() % settings.batch == 1;
  data::LoaderOptions options{.batch_size = settings.batch,
                              .shuffle = true,
                              .num_workers = set.needs_workers ? get_num_threads() : 0,
                              .drop_last = ends_with_one && !is_for_small_images(settings.model),
                              .device = run.device,
                              .shard = distributed::shard()};
  data::Loader loader(set.training, options);
  options.shuffle = options.drop_last = false;
  data::Loader held_out(set.held_out, options);
  run.announce(fmt::format("{} images of {} in {} classes", set.training.size(), to_string(set.shape), set.classes));

  Classifier model(settings.model, set);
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
  const auto accuracy = [&](const Tensor& images, const Tensor& labels) {
    return logging::accuracy(model(images / 255), labels);
  };

  logging::Progress progress = run.progress(loader.size(), "images");
  run.keep(model, sgd, loader, progress);
  while (loader.epoch() < run.epochs) {
    for (auto [images, labels] : loader) {
      progress.step(step(images, labels), labels.size(0));
      run.stop_if_interrupted();
    }
    parallel.average_buffers();
    support::report_accuracy(progress, logging::evaluate(model, held_out, accuracy), set.held_out_name);
    run.save();
  }

  run.finish(progress, [&](const std::string& path) {
    onnx::save(path, model, {zeros(set.shape, {.device = run.device}).unsqueeze(0)},
               {.inputs = {{"image", {"batch"}}}, .outputs = {"logits"}});
  });
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("train_resnet", "Trains an image classifier, and exports it to ONNX.", 3, 0.2, "resnet.onnx");
  Settings settings;
  std::vector<std::string> classifiers = models::names();
  std::erase(classifiers, "yolo-v1");
  run.flag(
      "--data", settings.images.folder,
      "A folder with MNIST's four files, the binary CIFAR-10 or CIFAR-100, or a subfolder of images for each class");
  run.flag("--validation", settings.images.validation_folder, "More such subfolders; by default a fifth is held out");
  run.flag("--model", settings.model, "", classifiers);
  run.flag("--size", settings.images.size, "The side of the images; by default one that suits the data and the model");
  run.flag("--augment", settings.images.augment, "auto is none for MNIST's files, and else crop-flip",
           {"auto", "none", "crop", "crop-flip"});
  run.flag("--batch", settings.batch);
  return run.main(argc, argv, [&] { train(run, settings); });
}
