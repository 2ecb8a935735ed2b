// Trains a recurrent network to predict the next byte of a text, and exports it to ONNX. A token is a byte's value.

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>
#include <numbers>

#include "examples/support/files.h"
#include "examples/support/loss_chart.h"
#include "examples/support/program.h"
#include "examples/support/progress.h"
#include "examples/support/run_mode.h"

using namespace spool;

namespace {

constexpr int64_t kByteValues = 256;

struct Settings {
  std::string text;
  std::string cell = "lstm";
  int epochs = 5;
  int layers = 2;
  int hidden = 256;
  int batch = 32;
  int steps = 128;
  double rate = 4e-3;
  std::string device = "auto";
  std::string output = "char_rnn.onnx";
  std::uint64_t seed = 0;
  support::RunMode mode;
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
std::string sample(Model& model, Device device) {
  constexpr double kTemperature = 0.7;
  const NoGrad inference;
  typename Model::State state;
  std::string text;
  for (Tensor token = full({1, 1}, int{'\n'}, {.device = device}); text.size() < 400;) {
    // The largest logit after adding Gumbel noise is a draw from the softmax.
    const Tensor logits = model.continue_from(state, token) / kTemperature;
    token = argmax(logits - log(-log(rand(logits.shape(), {.device = device}))), 2);
    const int byte = token.item<int>();
    const bool would_control_terminal = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
    text += would_control_terminal ? ' ' : static_cast<char>(byte);
  }
  return text;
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
void train(const Settings& settings) {
  support::require_writable(settings.output);
  const Device device = Device::parse(settings.device);
  const Tensor text = read_text(settings.text).to(device);
  const int64_t held_out = text.size(0) / 20;
  const std::vector<Tensor> training = chunks_of(text.slice(0, 0, -held_out), settings);
  const std::vector<Tensor> validation = chunks_of(text.slice(0, -held_out), settings);
  fmt::print("{} bytes on {}: {}\n", text.size(0), to_string(device), describe(device));

  manual_seed(settings.seed);
  LanguageModel<Recurrent> model(settings.hidden, settings.layers);
  model.to(device);
  const auto steps = static_cast<double>(settings.epochs * training.size());
  const auto rate = [&](int64_t step) {
    return settings.rate * std::min(1.0, 4 * (1 - static_cast<double>(step) / steps));
  };
  optim::Adam adam(model.parameters(), {.lr = rate, .clip_norm = 1});

  const auto step = [&](typename Recurrent::State& state, const Tensor& chunk) {
    const Autocast precision(settings.mode.dtype());
    Tensor loss = model.loss(state, chunk);
    adam.step(backward(loss));
    return loss;
  };
  auto compiled_step = compile(step);

  support::Progress progress(settings.epochs, std::ssize(training), "bytes");
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    typename Recurrent::State state;
    for (const Tensor& chunk : training) {
      progress.step(settings.mode.eager ? step(state, chunk) : compiled_step(state, chunk), predictions_in(chunk));
    }
  }

  const Tensor example = zeros({4, 2}, {.dtype = DType::i64, .device = device});
  onnx::save(settings.output, model, {example}, {.inputs = {{"tokens", {"time", "batch"}}}, .outputs = {"logits"}});
  fmt::print("wrote {} and {}\n", settings.output,
             support::write_loss_chart(settings.output, progress.losses()).string());
  fmt::print("\n{}\n\n", sample(model, device));
  fmt::print("validation bits/char: {:.4f}\n", bits_per_char(model, validation));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains a recurrent network on the bytes of a text, and exports it to ONNX.", "train_char_rnn");
  app.option_defaults()->always_capture_default();
  const CLI::Range count(1, 1'000'000);
  app.add_option("--text", settings.text, "Any file; by default Spool's own sources. The last 5% is for validation");
  app.add_option("--cell", settings.cell)->check(CLI::IsMember({"lstm", "gru", "rnn"}));
  app.add_option("--epochs", settings.epochs)->check(count);
  app.add_option("--layers", settings.layers)->check(count);
  app.add_option("--hidden", settings.hidden)->check(count);
  app.add_option("--batch", settings.batch)->check(count);
  app.add_option("--steps", settings.steps, "How far gradients reach back in time")->check(count);
  app.add_option("--lr", settings.rate, "The learning rate; it falls to zero over the last quarter");
  app.add_option("--device", settings.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--output", settings.output, "The ONNX file; the loss curve goes beside it");
  app.add_option("--seed", settings.seed);
  settings.mode.add_flags(app);
  return support::run_program(app, argc, argv, [&] {
    if (settings.cell == "lstm") return train<nn::LSTM>(settings);
    (settings.cell == "gru" ? train<nn::GRU> : train<nn::RNN>)(settings);
  });
}
