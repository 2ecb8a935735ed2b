#include "bench/workloads.h"

#include <spool/spool.h>

#include <memory>

namespace bench {
namespace {

using namespace spool;

/// Three layers of two units: nearly all of its time is the framework's own overhead.
struct Tiny : nn::Module {
  nn::Linear& first = child("first", nn::Linear(3, 2));
  nn::Linear& left = child("left", nn::Linear(2, 2));
  nn::Linear& right = child("right", nn::Linear(2, 2));

  Tensor operator()(const Tensor& x) {
    const Tensor hidden = relu(first(x));
    return left(hidden) + right(hidden);
  }
};

nn::Sequential mlp() {
  return nn::Sequential(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 256), nn::ReLU(), nn::Linear(256, 10));
}

nn::Sequential cnn() {
  return nn::Sequential(nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                        nn::Linear(int64_t{64} * 7 * 7, 128), nn::ReLU(), nn::Linear(128, 10));
}

template <class Recurrent>
struct LanguageModel : nn::Module {
  LanguageModel(int64_t vocabulary, int64_t hidden, int layers)
      : embed(child("embed", nn::Embedding(vocabulary, hidden))),
        recurrent(child("recurrent", Recurrent(hidden, hidden, {.num_layers = layers}))),
        head(child("head", nn::Linear(hidden, vocabulary))) {}

  Tensor operator()(const Tensor& tokens) { return head(recurrent(embed(tokens)).output); }

  nn::Embedding& embed;
  Recurrent& recurrent;
  nn::Linear& head;
};

/// An LSTM as a user writes a custom cell: elementary ops in a loop over time.
struct CellLoop : nn::Module {
  nn::Embedding& embed = child("embed", nn::Embedding(96, 128));
  nn::Linear& from_input = child("from_input", nn::Linear(128, 512));
  nn::Linear& from_state = child("from_state", nn::Linear(128, 512, {.bias = false}));
  nn::Linear& head = child("head", nn::Linear(128, 96));

  Tensor operator()(const Tensor& tokens) {
    const std::vector<Tensor> inputs = unbind(embed(tokens));
    Tensor h = zeros_like(inputs[0]);
    Tensor c = h;
    std::vector<Tensor> logits;
    for (const Tensor& x : inputs) {
      const std::vector<Tensor> gates = chunk(from_input(x) + from_state(h), 4, 1);
      c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
      h = sigmoid(gates[3]) * tanh(c);
      logits.push_back(head(h));
    }
    return stack(logits);
  }
};

struct Data {
  int64_t classes;
  int64_t cpu_batch;
  int64_t cuda_batch;
  Shape sample = {};       ///< One input's shape; these train with SGD and momentum 0.9.
  int64_t time_steps = 0;  ///< For token models; these train with Adam.
};

struct Batch {
  Tensor inputs;
  Tensor targets;
};

Batch random_batch(const Data& data, Device device) {
  const int64_t size = device == Device::cpu() ? data.cpu_batch : data.cuda_batch;
  const auto classes = [&](const Shape& shape) { return randint(data.classes, shape, {.device = device}); };
  if (data.time_steps > 0) return {classes({data.time_steps, size}), classes({data.time_steps, size})};
  Shape shape = data.sample;
  shape.insert(0, size);
  if (shape.size() != 4) return {randn(shape, {.device = device}), classes({size})};
  // Channels-last, as the peer's images are.
  return {randn({size, shape[2], shape[3], shape[1]}, {.device = device}).permute({0, 3, 1, 2}), classes({size})};
}

template <class Make>
Workload workload(std::string name, Make make_model, const Data& data) {
  const auto prepare = [=](const Setting& setting) -> Prepared {
    const auto model = std::make_shared<decltype(make_model())>(make_model());
    model->to(setting.device);
    std::shared_ptr<optim::Optimizer> optimizer;
    if (data.time_steps > 0) {
      optimizer = std::make_shared<optim::Adam>(model->parameters());
    } else {
      optimizer = std::make_shared<optim::SGD>(model->parameters(), optim::SGDOptions{.lr = 1e-3, .momentum = 0.9});
    }
    const std::vector batches{random_batch(data, setting.device), random_batch(data, setting.device),
                              random_batch(data, setting.device)};
    std::vector<Tensor> start = model->parameters();
    for (const Batch& batch : batches) start.insert(start.end(), {batch.inputs, batch.targets});
    const auto ranks =
        distributed::size() > 1 ? std::make_shared<distributed::DataParallel>(*model, *optimizer) : nullptr;
    const auto eager = [=, next = std::make_shared<std::size_t>(0)] {
      const Autocast precision(setting.dtype);
      const auto& [inputs, targets] = batches[(*next)++ % batches.size()];
      Tensor loss = cross_entropy((*model)(inputs).flatten(0, -2), targets.flatten());
      ranks ? ranks->step(backward(loss)) : optimizer->step(backward(loss));
      return loss;
    };
    return prepared(setting, eager, start);
  };
  return {std::move(name), prepare};
}

}  // namespace

int64_t ModelSizes::operator[](const std::string& name) const {
  if (!values.contains(name)) throw Error("this model needs --size " + name + " N; ./dev bench models draws its sizes");
  return values.at(name);
}

Prepared prepared(const Setting& setting, Step step, std::vector<Tensor> start) {
  if (!setting.compiled) return {std::move(step), nullptr, std::move(start)};
  auto compiled = compile(std::move(step));
  return {compiled, [compiled] { return compiled.plan(); }, std::move(start)};
}

std::vector<Workload> workloads() {
  const auto resnet18 = [] { return models::resnet18({.num_classes = 10, .small_images = true}); };
  return {
      workload("tiny", [] { return Tiny(); }, {2, 32, 32, {3}}),
      workload("mlp", mlp, {10, 64, 256, {784}}),
      workload("cnn", cnn, {10, 64, 256, {1, 28, 28}}),
      workload("resnet18", resnet18, {10, 32, 128, {3, 32, 32}}),
      workload("resnet50", [] { return models::resnet50(); }, {1000, 8, 128, {3, 224, 224}}),
      workload("rnn", [] { return LanguageModel<nn::RNN>(96, 256, 1); }, {96, 32, 32, {}, 128}),
      workload("char_lstm", [] { return LanguageModel<nn::LSTM>(96, 256, 2); }, {96, 32, 32, {}, 128}),
      workload("word_lstm", [] { return LanguageModel<nn::LSTM>(10000, 650, 2); }, {10000, 20, 20, {}, 35}),
      workload("cell_loop", [] { return CellLoop(); }, {96, 16, 16, {}, 32}),
  };
}

}  // namespace bench
