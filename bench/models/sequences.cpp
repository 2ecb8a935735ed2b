#include "bench/models/models.h"

namespace bench {
namespace {

using namespace spool;

struct Transformer : nn::Module {
  Transformer(const ModelSizes& n, const Data& data)
      : x(data.classes(n["vocabulary"], {n["batch"], n["length"]})),
        y(data.classes(n["vocabulary"], {x.numel()})),
        embed(child("embed", nn::Embedding(n["vocabulary"], n["width"]))),
        positions(param("positions", randn({n["length"], n["width"]}) * 0.02)),
        head(child("head", nn::Sequential(nn::LayerNorm(n["width"]), nn::Linear(n["width"], n["vocabulary"])))) {
    const nn::TransformerEncoderLayerOptions options{.dim_feedforward = 4 * n["width"],
                                                     .dropout = 0,
                                                     .activation = [](const Tensor& each) { return gelu(each); },
                                                     .batch_first = true,
                                                     .norm_first = true};
    while (std::ssize(layers) < n["layers"])
      layers.push_back(
          &child(std::to_string(layers.size()), nn::TransformerEncoderLayer(n["width"], n["heads"], options)));
  }

  Tensor loss() {
    Tensor h = embed(x) + positions;
    for (const auto* layer : layers) h = (*layer)(h, {.is_causal = true});
    return cross_entropy(head(h).flatten(0, 1), y);
  }

  Tensor x;
  Tensor y;
  nn::Embedding& embed;
  Tensor& positions;
  nn::Sequential& head;
  std::vector<nn::TransformerEncoderLayer*> layers;
};

/// Causal, dilated and gated convolutions of a signal.
struct WaveNet : nn::Module {
  WaveNet(const ModelSizes& n, const Data& data)
      : x(data.reals({n["batch"], 1, n["length"]})),
        y(data.classes(n["classes"], {n["batch"], n["length"]})),
        kernel(n["kernel"]),
        stem(child("stem", nn::Conv1d(1, n["width"], 1))),
        head(child("head", nn::Conv1d(n["width"], n["classes"], 1))) {
    for (int64_t layer = 0; layer < n["layers"]; ++layer) {
      gates.push_back(&child("gate" + std::to_string(layer),
                             nn::Conv1d(n["width"], 2 * n["width"], kernel, {.dilation = int64_t{1} << layer})));
      mixes.push_back(&child("mix" + std::to_string(layer), nn::Conv1d(n["width"], n["width"], 1)));
    }
  }

  Tensor loss() {
    Tensor h = stem(x);
    for (std::size_t layer = 0; layer < gates.size(); ++layer) {
      const std::vector<Tensor> halves = chunk((*gates[layer])(pad(h, {(kernel - 1) << layer, 0})), 2, 1);
      h = h + (*mixes[layer])(tanh(halves[0]) * sigmoid(halves[1]));
    }
    return cross_entropy(head(relu(h)), y);
  }

  Tensor x;
  Tensor y;
  int64_t kernel;
  nn::Conv1d& stem;
  nn::Conv1d& head;
  std::vector<nn::Conv1d*> gates;
  std::vector<nn::Conv1d*> mixes;
};

struct Forecaster : nn::Module {
  Forecaster(const ModelSizes& n, const Data& data)
      : x(data.reals({n["batch"], n["length"], n["features"]})),
        y(data.reals({n["batch"], 1})),
        lstm(child("lstm", nn::LSTM(n["features"], n["width"], {.num_layers = 2, .batch_first = true}))),
        head(child("head", nn::Linear(n["width"], 1))) {}

  Tensor loss() { return mse_loss(head(lstm(x).output.select(1, -1)), y); }

  Tensor x;
  Tensor y;
  nn::LSTM& lstm;
  nn::Linear& head;
};

/// A recurrent encoder, and a decoder that is a cell with attention in a loop.
struct Seq2Seq : nn::Module {
  Seq2Seq(const ModelSizes& n, const Data& data)
      : source(data.classes(n["vocabulary"], {n["batch"], n["length"]})),
        target(data.classes(n["vocabulary"], {n["length"] + 1, n["batch"]})),
        embed(child("embed", nn::Embedding(n["vocabulary"], n["width"]))),
        encoder(child("encoder", nn::GRU(n["width"], n["width"], {.batch_first = true}))),
        cell(child("cell", nn::GRUCell(2 * n["width"], n["width"]))),
        query(child("query", nn::Linear(n["width"], n["width"]))),
        head(child("head", nn::Linear(n["width"], n["vocabulary"]))) {}

  Tensor loss() {
    const auto [memory, last] = encoder(embed(source));
    Tensor h = last[0];
    std::vector<Tensor> logits;
    for (int64_t step = 0; step + 1 < target.size(0); ++step) {
      const Tensor weights = softmax(matmul(memory, query(h).unsqueeze(2)), 1);
      const Tensor context = matmul(weights.transpose(1, 2), memory).squeeze(1);
      h = cell(cat({embed(target[step]), context}, 1), h);
      logits.push_back(head(h));
    }
    return cross_entropy(cat(logits), target.slice(0, 1).flatten());
  }

  Tensor source;
  Tensor target;
  nn::Embedding& embed;
  nn::GRU& encoder;
  nn::GRUCell& cell;
  nn::Linear& query;
  nn::Linear& head;
};

struct Recognizer : nn::Module {
  Recognizer(const ModelSizes& n, const Data& data)
      : x(data.reals({n["length"], n["batch"], n["features"]})),
        y(data.classes(n["classes"] - 1, {n["batch"], n["length"] / 5}) + 1),
        frames(full({n["batch"]}, n["length"])),
        labels(full({n["batch"]}, y.size(1))),
        gru(child("gru", nn::GRU(n["features"], n["width"], {.num_layers = 2, .bidirectional = true}))),
        head(child("head", nn::Linear(2 * n["width"], n["classes"]))) {}

  Tensor loss() { return ctc_loss(log_softmax(head(gru(x).output), 2), y, frames, labels); }

  Tensor x;
  Tensor y;
  Tensor frames;
  Tensor labels;
  nn::GRU& gru;
  nn::Linear& head;
};

/// Inference, one step of one sequence at a time.
Prepared streaming_lstm(const Setting& setting) {
  const ModelSizes& n = setting.sizes;
  const auto lstm = std::make_shared<nn::LSTM>(n["features"], n["width"], nn::RecurrentOptions{.num_layers = 2});
  const auto head = std::make_shared<nn::Linear>(n["width"], n["classes"]);
  lstm->to(setting.device);
  head->to(setting.device);
  const Tensor x = Data{setting.device}.reals({1, 1, n["features"]});
  return prepared(setting, [=, state = std::make_shared<nn::LSTM::State>()] {
    const NoGrad inference;
    const Autocast precision(setting.dtype);
    const auto result = (*lstm)(x, *state);
    *state = result.state();
    return (*head)(result.output);
  });
}

}  // namespace

std::vector<Workload> sequence_models() {
  return {training<Transformer>("long_transformer"),
          training<Transformer>("short_transformer"),
          training<WaveNet>("wavenet"),
          training<Forecaster>("forecaster"),
          training<Seq2Seq>("seq2seq"),
          training<Recognizer>("gru_ctc"),
          {"streaming_lstm", streaming_lstm}};
}

}  // namespace bench
