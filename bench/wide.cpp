// Times ops, layers, models, the loader and files, for wide.py to hold against PyTorch. Each line names a case, and
// gives the shapes of its inputs. `spool-bench-wide FOLDER DEVICE GROUP [PART OF A NAME]`; the folder has images, and
// takes files.

#include <fmt/ranges.h>
#include <spool/spool.h>

#include <map>

#include "bench/timing.h"

using namespace spool;

namespace {

using In = const std::vector<Tensor>&;
using Shapes = std::vector<Shape>;

std::filesystem::path folder;
Device device;
std::string wanted;

bool is_wanted(const std::string& name) { return name.find(wanted) != std::string::npos; }

void report(const std::string& name, const std::string& variant, const Shapes& shapes,
            const std::function<void()>& call) {
  std::vector<std::string> sizes;
  for (const Shape& shape : shapes) sizes.push_back(to_string(shape));
  fmt::print("{{\"name\": \"{}\", \"variant\": \"{}\", \"shapes\": [{}], \"ms\": {:.5g}}}\n", name, variant,
             fmt::join(sizes, ", "), bench::median_ms(call, device, 0.1, 2));
  std::fflush(stdout);
}

/// Forward, and forward with backward; on contiguous inputs, and with the first one's last two axes swapped in memory.
void op(const std::string& name, const std::vector<Shapes>& sizes, Tensor (*function)(In)) {
  for (const Shapes& shapes : is_wanted(name) ? sizes : std::vector<Shapes>()) {
    for (const bool strided : {false, true}) {
      std::vector<Tensor> inputs;
      for (const Shape& shape : shapes) inputs.push_back(parameter(rand(shape, {.device = device}) + 0.01));
      if (strided) inputs[0] = parameter(inputs[0].transpose(-1, -2).contiguous().transpose(-1, -2));
      const std::string layout = strided ? "strided " : "";
      report(name, layout + "forward", shapes, [&] {
        const NoGrad inference;
        function(inputs);
      });
      const Tensor example = function(inputs);
      const Tensor seed = rand(example.shape(), {.device = device});
      if (example.requires_grad())
        report(name, layout + "backward", shapes,
               [&] { static_cast<void>(gradients({function(inputs)}, inputs, {.seeds = {seed}})); });
    }
  }
}

/// Indices below a limit, which are the same at each call.
Tensor indices(int64_t limit, const Shape& shape) {
  static std::map<std::string, Tensor> made;
  Tensor& found = made[fmt::format("{}{}", limit, to_string(shape))];
  return found.defined() ? found : found = randint(limit, shape, {.device = device});
}

void ops() {
  const std::vector<Shapes> one{{{13, 37}}, {{1000, 1500}}};
  const std::vector<Shapes> two{{{13, 37}, {13, 37}}, {{1000, 1500}, {1000, 1500}}};
  const std::vector<Shapes> with_row{{{13, 37}, {37}}, {{1000, 1500}, {1500}}};
  const std::vector<Shapes> images{{{2, 6, 9, 11}}, {{24, 48, 41, 37}}};
  op("add", two, [](In x) { return x[0] + x[1]; });
  op("broadcast_multiply", with_row, [](In x) { return x[0] * x[1]; });
  op("exp", one, [](In x) { return exp(x[0]); });
  op("tanh", one, [](In x) { return tanh(x[0]); });
  op("pow", two, [](In x) { return pow(x[0], x[1]); });
  op("gelu", one, [](In x) { return gelu(x[0]); });
  op("silu", one, [](In x) { return silu(x[0]); });
  op("where", two, [](In x) { return where(x[0] > 0.5, x[0], x[1]); });
  op("clamp", one, [](In x) { return clamp(x[0], 0.2, 0.8); });
  op("dropout", one, [](In x) { return dropout(x[0]); });
  op("randn", one, [](In x) { return randn(x[0].shape(), {.device = device}); });
  op("sum_rows", one, [](In x) { return sum(x[0], 1); });
  op("sum_columns", one, [](In x) { return sum(x[0], 0); });
  op("var", one, [](In x) { return var(x[0], 1); });
  op("argmax", one, [](In x) { return argmax(x[0], 1); });
  op("logsumexp", one, [](In x) { return logsumexp(x[0], 1); });
  op("softmax", one, [](In x) { return softmax(x[0], 1); });
  op("cumsum", one, [](In x) { return cumsum(x[0], 1); });
  op("sort", {{{13, 37}}, {{200, 1500}}}, [](In x) { return sort(x[0]).values; });
  op("topk", one, [](In x) { return topk(x[0], 5).values; });
  op("cat", two, [](In x) { return cat(x, 1); });
  op("pad", one, [](In x) { return pad(x[0], {1, 2, 3, 4}); });
  op("flip", one, [](In x) { return flip(x[0], 1); });
  op("tile", one, [](In x) { return tile(x[0], {2, 1}); });
  op("tril", one, [](In x) { return tril(x[0]); });
  op("embedding", one, [](In x) { return embedding(indices(x[0].size(0), {x[0].size(0)}), x[0]); });
  op("gather", one, [](In x) { return gather(x[0], 1, indices(x[0].size(1), x[0].shape())); });
  op("scatter_add", two, [](In x) { return scatter_add(x[0], 1, indices(x[0].size(1), x[0].shape()), x[1]); });
  op("matmul", {{{13, 37}, {37, 21}}, {{700, 900}, {900, 500}}}, [](In x) { return matmul(x[0], x[1]); });
  op("einsum", {{{3, 13, 7}, {3, 11, 7}}, {{40, 150, 70}, {40, 110, 70}}},
     [](In x) { return einsum("bij,bkj->bik", x); });
  op("attention", {Shapes(3, {1, 2, 9, 16}), Shapes(3, {6, 8, 200, 48})},
     [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2]); });
  op("conv1d", {{{2, 5, 30}, {7, 5, 3}}, {{16, 70, 500}, {90, 70, 5}}}, [](In x) { return conv1d(x[0], x[1]); });
  op("conv2d", {{{1, 5, 9, 11}, {7, 5, 3, 3}}, {{9, 45, 41, 37}, {77, 45, 3, 3}}},
     [](In x) { return conv2d(x[0], x[1], {}, {.padding = 1}); });
  op("conv2d_depthwise", {{{2, 6, 9, 11}, {6, 1, 3, 3}}, {{24, 48, 41, 37}, {48, 1, 3, 3}}},
     [](In x) { return conv2d(x[0], x[1], {}, {.padding = 1, .groups = x[0].size(1)}); });
  op("conv3d", {{{1, 3, 5, 6, 7}, {4, 3, 3, 3, 3}}, {{2, 24, 14, 28, 28}, {40, 24, 3, 3, 3}}},
     [](In x) { return conv3d(x[0], x[1], {}, {.padding = 1}); });
  op("conv_transpose2d", {{{1, 5, 4, 6}, {5, 3, 4, 4}}, {{16, 96, 15, 15}, {96, 48, 4, 4}}},
     [](In x) { return conv_transpose2d(x[0], x[1], {}, {.stride = 2, .padding = 1}); });
  op("max_pool2d", images, [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); });
  op("avg_pool2d", images, [](In x) { return avg_pool2d(x[0], 2); });
  op("interpolate", images, [](In x) { return interpolate(x[0], {.scale_factor = 2, .mode = Interpolation::linear}); });
  op("batch_norm", images, [](In x) { return batch_norm(x[0], {}, {}, {.training = true}); });
  op("group_norm", images, [](In x) { return group_norm(x[0], 3); });
  op("layer_norm", with_row, [](In x) { return layer_norm(x[0], x[1].shape(), {x[1], x[1]}); });
  op("cross_entropy", one, [](In x) { return cross_entropy(x[0], indices(x[0].size(1), {x[0].size(0)})); });
  op("bce_with_logits", two, [](In x) { return binary_cross_entropy_with_logits(x[0], x[1]); });
  op("ctc_loss", {{{12, 2, 6}}, {{150, 24, 40}}}, [](In x) {
    const int64_t batch = x[0].size(1);
    const int64_t labels = x[0].size(0) / 5;
    return ctc_loss(log_softmax(x[0], 2), indices(x[0].size(2) - 1, {batch, labels}) + 1, full({batch}, x[0].size(0)),
                    full({batch}, labels));
  });
}

/// Compiled inference, and a compiled step of SGD on the mean output.
template <class Call>
void network(const std::string& name, const Shape& shape, nn::Module& module, Call call) {
  const Tensor x = randn(shape, {.device = device});
  module.to(device);
  optim::SGD sgd(module.parameters(), {.lr = 1e-9});
  auto step = compile([&] { sgd.step(backward(mean(call(x)))); }, {.plan_at_once = true});
  if (shape[0] > 1) report(name, "training", {shape}, [&] { step(); });
  module.eval();
  const NoGrad inference;
  auto predict = compile(call, {.plan_at_once = true});
  report(name, "inference", {shape}, [&] { predict(x); });
}

void layers() {
  for (const Shape& shape : Shapes{{50, 1, 16},
                                   {50, 7, 100},
                                   {500, 7, 100},
                                   {50, 70, 100},
                                   {30, 1, 600},
                                   {30, 33, 600},
                                   {10, 5, 2048},
                                   {20, 256, 64}}) {
    nn::LSTM lstm(shape[2], shape[2]);
    nn::GRU gru(shape[2], shape[2]);
    if (is_wanted("lstm")) network("lstm", shape, lstm, [&](const Tensor& x) { return lstm(x).output; });
    if (is_wanted("gru")) network("gru", shape, gru, [&](const Tensor& x) { return gru(x).output; });
  }
  for (const Shape& shape : is_wanted("transformer") ? Shapes{{20, 1, 64}, {130, 9, 384}, {700, 2, 256}} : Shapes()) {
    nn::TransformerEncoderLayer layer(shape[2], 8, {.dim_feedforward = 4 * shape[2]});
    network("transformer", shape, layer, [&](const Tensor& x) { return layer(x); });
  }
}

void zoo() {
  for (const std::string name :
       {"resnet-34", "vgg-11-bn", "mobilenet-v2", "squeezenet-1.1", "densenet-121", "inception-v3"}) {
    for (const int64_t batch : is_wanted(name) ? std::vector{1, 7} : std::vector<int>()) {
      nn::Sequential model = models::create(name);
      network(name, {batch, 3, 160, 160}, model, [&](const Tensor& x) { return model(x); });
    }
  }
}

void files() {
  const auto epoch = [](const std::string& name, const std::string& variant, const data::Dataset<2>& dataset,
                        int workers) {
    data::Loader loader(dataset, {.batch_size = 32, .shuffle = true, .num_workers = workers});
    report(name, variant, {}, [&] {
      for (auto batch = loader.begin(); batch != loader.end();) ++batch;
    });
  };
  const auto augmented = [](const Tensor& image, const Tensor& label) {
    return std::array{data::normalize(data::random_flip(data::random_resized_crop(image, 224)), {0.5}, {0.25}), label};
  };
  epoch("loader_tensors", "no workers", data::tensors(randn({10000, 784}), randint(10, {10000})), 0);
  epoch("loader_jpeg", "no workers", data::ImageFolder(folder / "images").map(augmented), 0);
  epoch("loader_jpeg", "workers", data::ImageFolder(folder / "images").map(augmented), get_num_threads());

  auto model = models::resnet50();
  optim::Adam adam(model.parameters());
  adam.step(backward(sum(model(randn({2, 3, 32, 32})))));
  report("checkpoint", "save", {}, [&] { save_checkpoint(folder / "run.ckpt", model, adam); });
  report("checkpoint", "load", {}, [&] { load_checkpoint(folder / "run.ckpt", model, adam); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> groups{{"ops", ops}, {"layers", layers}, {"zoo", zoo}, {"files", files}};
  if (argc < 4 || !groups.contains(argv[3])) {
    fmt::print(stderr, "usage: spool-bench-wide FOLDER DEVICE ops|layers|zoo|files [PART OF A NAME]\n");
    return 1;
  }
  folder = argv[1];
  device = Device::parse(argv[2]);
  set_allow_tf32(true);  // As the peer does.
  if (argc > 4) wanted = argv[4];
  groups.at(argv[3])();
}
