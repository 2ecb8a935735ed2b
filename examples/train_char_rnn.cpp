// Trains a recurrent network to predict the next byte of a text, and exports it to ONNX. A token is a byte's value.
// With --sample-from, it writes text from a saved model instead.

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>
#include <numbers>
#include <stdexcept>

#include "examples/support/files.h"
#include "examples/support/own_streams.h"
#include "examples/support/run.h"
#include "examples/support/sampling.h"

using namespace spool;

namespace {

constexpr int64_t kByteValues = 256;

struct Settings {
  std::string text;
  std::string cell = "lstm";
  int layers = 2;
  int hidden = 256;
  int batch = 32;
  int steps = 128;
  std::string saved_model;
  support::Sampling sampling;
};

template <class Recurrent>
struct LanguageModel : nn::Module {
  using State = typename Recurrent::State;

  LanguageModel(int hidden, int layers)
      : embed(child("embed", nn::Embedding(kByteValues, hidden))),
        recurrent(child("recurrent", Recurrent(hidden, hidden, {.num_layers = layers}))),
        head(child("head", nn::Linear(hidden, kByteValues))) {}

  /// Tokens [time, batch] give logits [time, batch, 256]. `state` carries on into the next call, without its history.
  Tensor continue_from(State& state, const Tensor& tokens) {
    const auto result = recurrent(embed(tokens), state);
    state = detach(result.state());
    return head(result.output);
  }

  Tensor operator()(const Tensor& tokens) { return head(recurrent(embed(tokens)).output); }

  /// The mean loss of predicting each row of `chunk` from those before it.
  Tensor loss(State& state, const Tensor& chunk) {
    const Tensor tokens = chunk.to(DType::i64);
    return cross_entropy(continue_from(state, tokens.slice(0, 0, -1)).flatten(0, 1), tokens.slice(0, 1).flatten());
  }

  nn::Embedding& embed;
  Recurrent& recurrent;
  nn::Linear& head;
};

/// Cuts a text into streams that are read side by side, and those into chunks [steps + 1, streams]. Each chunk starts
/// with the last row of the one before.
std::vector<Tensor> chunks_of(const Tensor& text, const Settings& settings) {
  const int64_t streams = std::min<int64_t>(settings.batch, text.size(0) / 2);
  const int64_t length = text.size(0) / streams;
  const Tensor columns = text.slice(0, 0, streams * length).reshape({streams, length}).transpose(0, 1).contiguous();
  std::vector<Tensor> chunks;
  for (int64_t start = 0; start + 1 < length; start += settings.steps) {
    chunks.push_back(columns.slice(0, start, start + settings.steps + 1));
  }
  return chunks;
}

int64_t predictions_in(const Tensor& chunk) { return (chunk.size(0) - 1) * chunk.size(1); }

template <class Model>
double bits_per_char(Model& model, const std::vector<Tensor>& chunks) {
  const NoGrad inference;
  typename Model::State state;
  double total = 0;
  int64_t count = 0;
  for (const Tensor& chunk : chunks) {
    total += (model.loss(state, chunk) * predictions_in(chunk)).template item<double>();
    count += predictions_in(chunk);
  }
  return total / static_cast<double>(count) / std::numbers::ln2;
}

template <class Model>
std::string sample(Model& model, const Settings& settings, Device device) {
  typename Model::State state;
  return support::sample_text(settings.sampling,
                              [&](const Tensor& tokens) { return model.continue_from(state, tokens.to(device)); });
}

/// The exported model takes no state, so for each byte it reads the last --steps bytes again.
std::string sample_from_onnx(const Settings& settings, Device device) {
  onnx::Model model = onnx::load(settings.saved_model);
  model.to(device);
  Tensor recent = zeros({0, 1}, {.dtype = DType::i64});
  return support::sample_text(settings.sampling, [&](const Tensor& tokens) {
    recent = cat({recent, tokens}, 0).slice(0, -settings.steps);
    return model({recent.to(device)})[0];
  });
}

/// The kind of cell and the sizes follow from the weights, so no flag has to be repeated.
std::string sample_from_checkpoint(const Settings& settings, Device device) {
  int layers = 0;
  Shape shape;  // [gates * hidden, hidden]
  for (const auto& [name, weight] : load(settings.saved_model, {.part = "0"})) {
    if (!name.starts_with("recurrent.weight_hh_l")) continue;
    ++layers;
    shape = weight.shape();
  }
  if (shape.size() != 2) throw std::runtime_error(settings.saved_model + ": is not a checkpoint of this program");
  const auto sample_with = [&](auto model) {
    load(settings.saved_model, model);
    model.to(device);
    return sample(model, settings, device);
  };
  const auto hidden = static_cast<int>(shape[1]);
  if (shape[0] == 4 * shape[1]) return sample_with(LanguageModel<nn::LSTM>(hidden, layers));
  if (shape[0] == 3 * shape[1]) return sample_with(LanguageModel<nn::GRU>(hidden, layers));
  return sample_with(LanguageModel<nn::RNN>(hidden, layers));
}

Tensor read_text(const std::string& path) {
  constexpr std::size_t kFewestBytes = 40;  // Then 5% is two bytes: one prediction.
  const std::filesystem::path project = PROJECT_FOLDER;
  const std::vector<std::uint8_t> bytes =
      path.empty() ? support::read_sources({project / "include", project / "src", project / "kernels"})
                   : support::read_bytes(path);
  if (bytes.size() < kFewestBytes) {
    throw std::runtime_error(
        fmt::format("{}: has {} bytes, and at least {} are needed", path, bytes.size(), kFewestBytes));
  }
  return tensor(bytes);
}

template <class Recurrent>
void train(support::Run& run, const Settings& settings) {
  const Tensor text = read_text(settings.text).to(run.device);
  const int64_t held_out = text.size(0) / 20;
  const std::vector<Tensor> training = chunks_of(text.slice(0, 0, -held_out), settings);
  const int64_t chunks = std::ssize(training);
  run.announce(fmt::format("{} bytes", text.size(0)));

  LanguageModel<Recurrent> model(settings.hidden, settings.layers);
  model.to(run.device);
  // The rate falls to zero over the last quarter.
  const int64_t steps = run.epochs * chunks;
  const auto rate = [&](int64_t step) {
    return run.rate * std::min(1.0, 4 * (1 - static_cast<double>(step) / static_cast<double>(steps)));
  };
  optim::Adam adam(model.parameters(), {.lr = rate, .clip_norm = 1});
  distributed::DataParallel parallel(model, adam);
  support::OwnStreams<typename Recurrent::State> streams{training[0].size(1), run.device};
  auto step = run.fast([&](const Tensor& chunk) {
    Tensor loss = model.loss(streams.state, chunk);
    parallel.step(backward(loss), streams.share());
    return loss;
  });

  logging::Progress progress = run.progress(chunks, "bytes");
  run.keep(model, adam, streams, progress);
  while (adam.completed_steps() < steps) {
    const Tensor chunk = streams.of(training[adam.completed_steps() % chunks]);
    progress.step(step(chunk), predictions_in(chunk));
    if (adam.completed_steps() % chunks == 0) {
      streams.state = {};
      run.save();
    }
    run.stop_if_interrupted();
  }

  run.finish(progress, [&](const std::string& path) {
    const Tensor example = zeros({4, 2}, {.dtype = DType::i64, .device = run.device});
    onnx::save(path, model, {example}, {.inputs = {{"tokens", {"time", "batch"}}}, .outputs = {"logits"}});
  });
  support::say(fmt::format("\n{}\n", sample(model, settings, run.device)));
  support::say(
      fmt::format("validation bits/char: {:.4f}", bits_per_char(model, chunks_of(text.slice(0, -held_out), settings))));
}

}  // namespace

int main(int argc, char** argv) {
  support::Run run("train_char_rnn", "Trains a recurrent network on the bytes of a text, and exports it to ONNX.", 5,
                   4e-3, "char_rnn.onnx");
  Settings settings;
  run.flag("--text", settings.text, "Any file; by default Spool's own sources. The last 5% is for validation");
  run.flag("--cell", settings.cell, "", {"lstm", "gru", "rnn"});
  run.flag("--layers", settings.layers);
  run.flag("--hidden", settings.hidden);
  run.flag("--batch", settings.batch);
  run.flag("--steps", settings.steps, "How far gradients reach back in time");
  run.flag("--sample-from", settings.saved_model, "Only write text, from this checkpoint or .onnx file");
  run.flag("--prompt", settings.sampling.prompt, "How the written text starts");
  run.flag("--length", settings.sampling.length, "How many bytes are written after it");
  run.flag("--temperature", settings.sampling.temperature, "At 0, the likeliest byte is always taken");
  return run.main(argc, argv, [&] {
    if (settings.saved_model.ends_with(".onnx")) return support::say(sample_from_onnx(settings, run.device));
    if (!settings.saved_model.empty()) return support::say(sample_from_checkpoint(settings, run.device));
    if (settings.cell == "lstm") return train<nn::LSTM>(run, settings);
    (settings.cell == "gru" ? train<nn::GRU> : train<nn::RNN>)(run, settings);
  });
}
