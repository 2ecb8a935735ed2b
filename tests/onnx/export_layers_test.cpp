#include "tests/support/exports.h"

// Layers with each option on and off, and with their free axes dynamic. test_runtime.py checks them in ONNX Runtime.

namespace spool::testing {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;

/// Calls `check` with no option on, with each on by itself, and with all on.
template <class Check>
void for_each_option(const std::string& stem, int count, Check check) {
  for (int option = -1; option <= count; ++option)
    check(stem + "_" + std::to_string(option + 1), [=](int index) { return index == option || option == count; });
}

/// The input has three axes. `features` is the fixed one, of size 4.
void expect_layer(const std::string& name, nn::Module* module, int features, const Unary& function) {
  const auto shape = [&](int64_t first, int64_t second) {
    Shape sizes{first, second};
    sizes.insert(features, 4);
    return sizes;
  };
  std::vector<std::string> axes{"first", "second"};
  axes.insert(axes.begin() + features, "");
  if (module != nullptr) module->eval();
  // A bound keeps these many exports quick.
  expect_export(
      name, function, shape(3, 12),
      {shape(1, 1), shape(2, 2), shape(3, 3), shape(1, 7), shape(7, 8), shape(2, 101), shape(60, 6)},
      {.inputs = {{"x", axes}}, .module = module, .ranges = {{"first", {.max = 64}}, {"second", {.max = 512}}}});
}

template <class Layer>
void expect_layer(const std::string& name, int features, Layer layer) {
  expect_layer(name, &layer, features, [&](const Tensor& x) { return layer(x); });
}

TEST(ExportedLayers, LinearAndNormalization) {
  nn::Linear plain(4, 3, {.bias = false});
  expect_export("linear_of_a_vector", [&](const Tensor& x) { return plain(x); }, {4}, {{4}}, {});
  for_each_option("option", 2, [](const std::string& name, auto on) {
    expect_layer("linear_" + name, 2, nn::Linear(4, 3, {.bias = on(0)}));
    expect_layer("layer_norm_" + name, 2, nn::LayerNorm(4, {.eps = 0.1, .elementwise_affine = on(0), .bias = on(1)}));
    expect_layer("rms_norm_" + name, 2, nn::RMSNorm(4, {.elementwise_affine = on(0)}));
    expect_layer("group_norm_" + name, 1, nn::GroupNorm(on(1) ? 4 : 2, 4, {.eps = 0.1, .affine = on(0)}));
    expect_layer("instance_norm_" + name, 1, nn::InstanceNorm1d(4, {.eps = 0.1, .affine = on(0)}));
    expect_layer("batch_norm_" + name, 1,
                 nn::BatchNorm1d(4, {.eps = 0.1, .affine = on(0), .track_running_stats = on(1)}));
  });
}

TEST(ExportedLayers, Convolution) {
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    for_each_option("conv_" + std::to_string(static_cast<int>(mode)), 5, [&](const std::string& name, auto on) {
      expect_layer(
          name, 1,
          nn::Conv1d(4, 2, 3,
                     {on(0) ? 2 : 1, on(1) ? Padding::same() : Padding(2), on(2) ? 2 : 1, on(3) ? 2 : 1, on(4), mode}));
    });
  }
  expect_layer("conv_with_gaps", 1, nn::Conv1d(4, 2, 2, {.stride = 5, .padding = Padding::same()}));
  for_each_option("conv_transpose", 5, [](const std::string& name, auto on) {
    expect_layer(
        name, 1,
        nn::ConvTranspose1d(
            4, 2, 3, {2, on(0) ? Padding::same() : Padding(1), on(1) ? 1 : 0, on(2) ? 2 : 1, on(3), on(4) ? 2 : 1}));
  });
}

TEST(ExportedLayers, Pooling) {
  for (const int64_t kernel : {2, 4}) {
    for (const Padding& padding : {Padding(0), Padding(1), Padding::same()}) {
      const std::string stem =
          std::to_string(kernel) + (padding.before.empty() ? "same" : std::to_string(padding.before[0]));
      for_each_option(stem, 2, [&](const std::string& name, auto on) {
        expect_layer("max_pool_" + name, nullptr, 1, [&](const Tensor& x) {
          return max_pool1d(x, kernel,
                            {.stride = 3, .padding = padding, .dilation = on(1) ? 2 : 1, .ceil_mode = on(0)});
        });
        expect_layer("avg_pool_" + name, nullptr, 1, [&](const Tensor& x) {
          return avg_pool1d(x, kernel,
                            {.stride = 3, .padding = padding, .ceil_mode = on(0), .count_include_pad = on(1)});
        });
        expect_layer("lp_pool_" + name, nullptr, 1, [&](const Tensor& x) {
          return lp_pool1d(x, kernel, {.stride = on(1) ? 3 : 1, .padding = padding, .ceil_mode = on(0)});
        });
      });
    }
  }
}

TEST(ExportedLayers, Recurrence) {
  for_each_option("option", 4, [](const std::string& name, auto on) {
    const nn::RecurrentOptions options{
        .num_layers = on(0) ? 2 : 1, .bias = on(1), .batch_first = on(2), .bidirectional = on(3)};
    nn::RNN rnn(4, 3, {options.num_layers, nn::Nonlinearity::relu, on(1), on(2), 0, on(3)});
    nn::GRU gru(4, 3, options);
    nn::LSTM lstm(4, 3, options);
    expect_layer("rnn_" + name, &rnn, 2, [&](const Tensor& x) { return rnn(x).output; });
    expect_layer("gru_" + name, &gru, 2, [&](const Tensor& x) { return gru(x).output; });
    expect_layer("lstm_" + name, &lstm, 2, [&](const Tensor& x) { return lstm(x).output; });
  });
  for_each_option("cells", 1, [](const std::string& name, auto on) {
    nn::GRUCell cell(4, 4, {.bias = on(0)});
    expect_layer(name, &cell, 2, [&](const Tensor& x) { return cell(x[0], x[0].slice(0, 0, 1)); });
  });
}

TEST(ExportedLayers, Attention) {
  for_each_option("encoder", 5, [](const std::string& name, auto on) {
    nn::TransformerEncoderLayer layer(
        4, 2, {.dim_feedforward = 5, .layer_norm_eps = 0.1, .batch_first = on(0), .norm_first = on(1), .bias = on(2)});
    expect_layer(name, &layer, 2, [&](const Tensor& x) {
      const Tensor padding = (on(0) ? x : x.transpose(0, 1)).select(2, 0) > 1;
      return layer(x, {.key_padding_mask = on(3) ? padding : Tensor(), .is_causal = on(4)});
    });
  });
}

}  // namespace
}  // namespace spool::testing
