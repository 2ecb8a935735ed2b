// Trains a bidirectional LSTM to tell which of several text files a line comes from, and exports it to ONNX. A token is
// a byte's value.

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>

#include "examples/support/files.h"
#include "examples/support/run.h"

using namespace spool;

namespace {

struct Settings {
  std::vector<std::string> files;
  int hidden = 64;
  int batch = 32;
  int longest = 200;
};

struct Classifier : nn::Module {
  Classifier(int hidden, int64_t classes)
      : embed(child("embed", nn::Embedding(256, hidden))),
        lstm(child("lstm", nn::LSTM(hidden, hidden, {.batch_first = true, .bidirectional = true}))),
        head(child("head", nn::Linear(2 * hidden, classes))) {}

  /// Tokens [batch, time] and their lengths [batch] give logits. The padding past a length has no effect.
  Tensor operator()(const Tensor& tokens, const Tensor& lengths) {
    const Tensor last = lstm(embed(tokens), {}, {.lengths = lengths}).h;
    return head(cat(unbind(last), 1));
  }

  nn::Embedding& embed;
  nn::LSTM& lstm;
  nn::Linear& head;
};

/// A sample is a line's tokens, their number, and the position of its file.
data::Dataset<3> read_samples(const Settings& settings) {
  std::vector<data::Dataset<3>::Sample> samples;
  for (int64_t label = 0; label < std::ssize(settings.files); ++label) {
    for (const std::string& line : support::read_lines(settings.files[label])) {
      const std::vector<std::uint8_t> bytes(line.begin(),
                                            line.begin() + std::min<int64_t>(std::ssize(line), settings.longest));
      samples.push_back({tensor(bytes).to(DType::i64), full({}, std::ssize(bytes)), full({}, label)});
    }
  }
  return {std::ssize(samples), [samples](int64_t index) { return samples[index]; }};
}

void train(support::Run& run, const Settings& settings) {
  const auto [training, validation] = data::random_split(read_samples(settings), 0.9);
  data::LoaderOptions options{
      .batch_size = settings.batch, .pad_value = 0, .device = run.device, .shard = distributed::shard()};
  data::Loader validating(validation, options);
  options.shuffle = true;
  data::Loader loader(training, options);
  run.announce(fmt::format("{} lines of {} classes", training.size(), settings.files.size()));

  Classifier model(settings.hidden, std::ssize(settings.files));
  model.to(run.device);
  optim::Plateau rate(run.rate, {.maximize = true, .factor = 0.3, .patience = 1});
  optim::Adam adam(model.parameters(), {.lr = rate, .clip_norm = 1});
  distributed::DataParallel parallel(model, adam);
  auto step = run.fast([&](const Tensor& tokens, const Tensor& lengths, const Tensor& labels) {
    Tensor loss = cross_entropy(model(tokens, lengths), labels);
    parallel.step(backward(loss), loader.share());
    return loss;
  });

  logging::Progress progress = run.progress(loader.size(), "lines");
  run.keep(model, adam, loader, progress);
  while (loader.epoch() < run.epochs) {
    for (auto [tokens, lengths, labels] : loader) {
      progress.step(step(tokens, lengths, labels), labels.size(0));
      run.stop_if_interrupted();
    }
    const double accuracy = logging::evaluate(model, validating, [&](auto& tokens, auto& lengths, auto& labels) {
      return logging::accuracy(model(tokens, lengths), labels);
    });
    support::report_accuracy(progress, accuracy);
    rate.observe(accuracy);
    run.save();
  }

  run.finish(progress, [&](const std::string& path) {
    const TensorOptions integers{DType::i64, run.device};
    onnx::save(path, model, {zeros({2, 4}, integers), ones({2}, integers)},
               {.inputs = {{"tokens", {"batch", "time"}}, {"lengths", {"batch"}}}, .outputs = {"logits"}});
  });
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("classify_text", "Trains a bidirectional LSTM to tell which file a line comes from.", 5, 5e-3,
                   "classifier.onnx");
  Settings settings;
  run.required_flag("--classes", settings.files, "A text file for each class, with an example on each line");
  run.flag("--hidden", settings.hidden);
  run.flag("--batch", settings.batch);
  run.flag("--longest", settings.longest, "How many bytes of a line are read");
  return run.main(argc, argv, [&] { train(run, settings); });
}
