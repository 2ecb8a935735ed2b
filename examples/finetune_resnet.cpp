// Fine-tunes a pretrained ResNet on a folder of images, and exports it to ONNX.

#include <spool/spool.h>

#include "examples/support/image_folders.h"
#include "examples/support/run.h"

using namespace spool;

namespace {

struct Settings {
  std::string weights;
  std::string model = "resnet-18";
  std::string trained = "all";
};

void train(support::Run& run, const support::ImageFolders& folders, const Settings& settings) {
  support::ImageData data = folders.load(run);
  auto& training = data.training;

  nn::Sequential model = models::create(settings.model, {.num_classes = std::ssize(data.classes)});
  nn::Module& head = model.get_submodule("fc");
  load(settings.weights, model, {.skip = {"fc"}});
  model.to(run.device);
  if (settings.trained == "head") {
    model.freeze();
    head.unfreeze();
  }

  // What is already trained moves more slowly than the new head.
  const int64_t steps = run.epochs * training.size();
  optim::AdamW adam(model.parameters(), {.lr = optim::cosine(run.rate / 10, steps)});
  adam.add_group(head.parameters(), {.lr = optim::cosine(run.rate, steps)});
  distributed::DataParallel parallel(model, adam);
  auto step = run.fast([&](const Tensor& images, const Tensor& labels) {
    Tensor loss = cross_entropy(model(images), labels, {.label_smoothing = 0.1});
    parallel.step(backward(loss), training.share());
    return loss;
  });
  const auto accuracy = [&](const Tensor& images, const Tensor& labels) {
    return logging::accuracy(model(images), labels);
  };

  logging::Progress progress = run.progress(training.size(), "images");
  run.keep(model, adam, training, progress);
  while (training.epoch() < run.epochs) {
    for (auto [images, labels] : training) {
      progress.step(step(images, labels), labels.size(0));
      run.stop_if_interrupted();
    }
    parallel.average_buffers();
    support::report_accuracy(progress, logging::evaluate(model, data.validation, accuracy));
    run.save();
  }

  run.finish(progress, [&](const std::string& path) {
    const auto classify = [&](const Tensor& images) { return model(support::normalized(images)); };
    onnx::save(path, classify, {folders.example(run.device)},
               {.inputs = {{"image", {"batch"}}}, .outputs = {"logits"}, .module = &model});
  });
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("finetune_resnet", "Fine-tunes a pretrained ResNet on a folder of images.", 5, 3e-3,
                   "finetuned.onnx");
  support::ImageFolders folders;
  folders.add_flags(run);
  Settings settings;
  run.required_flag("--weights", settings.weights, "A safetensors or PyTorch file, as of timm/resnet18.a1_in1k");
  run.flag("--model", settings.model, "", {"resnet-18", "resnet-34", "resnet-50", "resnet-101", "resnet-152"});
  run.flag("--train", settings.trained, "Which layers learn", {"all", "head"});
  return run.main(argc, argv, [&] { train(run, folders, settings); });
}
