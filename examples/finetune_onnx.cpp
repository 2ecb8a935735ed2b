// Imports an ONNX image model, puts a new head on one of its inner values, fine-tunes it, and exports it again.

#include <spool/spool.h>

#include "examples/support/image_folders.h"
#include "examples/support/run.h"

using namespace spool;

namespace {

struct Classifier : nn::Module {
  Classifier(onnx::Model imported, const Tensor& example, int64_t classes)
      : body(child("body", std::move(imported))), head(child("head", nn::Linear(features(example).size(1), classes))) {}

  Tensor features(const Tensor& images) const {
    const Tensor x = body({images})[0];
    return x.dim() == 4 ? mean(x, {2, 3}) : x;
  }

  Tensor operator()(const Tensor& images) const { return head(features(images)); }

  onnx::Model& body;
  nn::Linear& head;
};

void train(support::Run& run, const support::ImageFolders& folders, const std::string& file,
           const std::string& features) {
  support::ImageData data = folders.load(run);
  onnx::LoadOptions cut;
  if (!features.empty()) cut.outputs = {features};
  Classifier model(onnx::load(file, cut), folders.example(Device::cpu()), std::ssize(data.classes));
  model.to(run.device);
  model.train();

  // What is already trained moves far more slowly than the new head: most files have their batch norms folded away.
  const int64_t steps = run.epochs * data.training.size();
  optim::AdamW adam(model.parameters(), {.lr = optim::cosine(run.rate / 300, steps)});
  adam.add_group(model.head.parameters(), {.lr = optim::cosine(run.rate, steps)});
  distributed::DataParallel parallel(model, adam);
  auto step = run.fast([&](const Tensor& images, const Tensor& labels) {
    Tensor loss = cross_entropy(model(images), labels);
    parallel.step(backward(loss), data.training.share());
    return loss;
  });
  const auto accuracy = [&](const Tensor& images, const Tensor& labels) {
    return logging::accuracy(model(images), labels);
  };

  logging::Progress progress = run.progress(data.training.size(), "images");
  run.keep(model, adam, data.training, progress);
  while (data.training.epoch() < run.epochs) {
    for (auto [images, labels] : data.training) {
      progress.step(step(images, labels), labels.size(0));
      run.stop_if_interrupted();
    }
    parallel.average_buffers();
    support::report_accuracy(progress, logging::evaluate(model, data.validation, accuracy));
    run.save();
  }

  run.finish(progress, [&](const std::string& path) {
    const auto classify = [&](const Tensor& images) { return model(support::normalized(images)); };
    const int opset = std::max(static_cast<int>(model.body.opset()), 17);
    onnx::save(path, classify, {folders.example(run.device)}, {{{"image", {"batch"}}}, {"logits"}, opset, &model});
  });
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("finetune_onnx", "Fine-tunes an ONNX image model on a folder of images.", 5, 3e-3, "finetuned.onnx");
  support::ImageFolders folders;
  folders.add_flags(run);
  std::string file;
  std::string features;
  run.required_flag("--model", file, "It takes [batch, 3, size, size], normalized as for ImageNet, at any batch size");
  run.flag("--features", features, "The value that the new head reads; by default the model's first output");
  return run.main(argc, argv, [&] { train(run, folders, file, features); });
}
