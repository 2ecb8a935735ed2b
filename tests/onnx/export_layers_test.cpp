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

/// The input is images or volumes of 4 channels, with all their other axes dynamic.
template <class Layer>
void expect_spatial_layer(const std::string& name, int rank, Layer layer) {
  const auto shape = [&](const Shape& sizes) { return Shape(std::span(sizes.begin(), rank + 2)); };
  onnx::SaveOptions options{.inputs = {{"x", {"batch", ""}}}, .module = &layer, .ranges = {{"batch", {.max = 8}}}};
  for (int axis = 0; axis < rank; ++axis) {
    options.inputs[0].dynamic_axes.push_back("size" + std::to_string(axis));
    options.ranges[options.inputs[0].dynamic_axes.back()] = {.max = 64};
  }
  layer.eval();
  expect_export(
      name + "_" + std::to_string(rank) + "d", [&](const Tensor& x) { return layer(x); }, shape({2, 4, 12, 10, 9}),
      {shape({1, 4, 1, 1, 1}), shape({2, 4, 2, 2, 2}), shape({3, 4, 3, 3, 3}), shape({1, 4, 7, 8, 13}),
       shape({5, 4, 61, 6, 7}), shape({1, 4, 6, 64, 37})},
      options);
}

template <int kRank, class MaxPool, class AvgPool, class LpPool>
void expect_spatial_layers() {
  for_each_option("conv", 6, [](const std::string& name, auto on) {
    expect_spatial_layer(name, kRank,
                         nn::Conv<kRank>(4, 2, 3,
                                         {on(0) ? 2 : 1, on(1) ? Padding::same() : Padding(2), on(2) ? 2 : 1,
                                          on(3) ? 2 : 1, on(4), on(5) ? PadMode::reflect : PadMode::constant}));
  });
  for (const PadMode mode : {PadMode::replicate, PadMode::circular}) {
    expect_spatial_layer("conv_mode_" + std::to_string(static_cast<int>(mode)), kRank,
                         nn::Conv<kRank>(4, 2, 3, {.padding = 1, .padding_mode = mode}));
  }
  for_each_option("conv_transpose", 5, [](const std::string& name, auto on) {
    expect_spatial_layer(
        name, kRank,
        nn::ConvTranspose<kRank>(
            4, 2, 3, {2, on(0) ? Padding::same() : Padding(1), on(1) ? 1 : 0, on(2) ? 2 : 1, on(3), on(4) ? 2 : 1}));
  });
  for_each_option("pool", 4, [](const std::string& name, auto on) {
    const Padding padding = on(2) ? Padding::same() : Padding(on(3) ? 1 : 0);
    expect_spatial_layer("max_" + name, kRank, MaxPool(3, {2, padding, on(1) ? 2 : 1, on(0)}));
    expect_spatial_layer("avg_" + name, kRank, AvgPool(3, {2, padding, on(0), on(1)}));
    expect_spatial_layer("lp_" + name, kRank, LpPool(3, {on(1) ? 3.0 : 2.0, 2, padding, 1, on(0)}));
  });
  for_each_option("norm", 2, [](const std::string& name, auto on) {
    expect_spatial_layer("batch_" + name, kRank,
                         nn::BatchNorm<kRank>(4, {.affine = on(0), .track_running_stats = on(1)}));
    expect_spatial_layer("group_" + name, kRank, nn::GroupNorm(on(1) ? 4 : 2, 4, {.eps = 0.1, .affine = on(0)}));
    expect_spatial_layer("instance_" + name, kRank, nn::InstanceNorm(4, {.eps = 0.1, .affine = on(0)}));
  });
}

TEST(ExportedLayers, OfImages) {
  expect_spatial_layers<2, nn::MaxPool2d, nn::AvgPool2d, nn::LPPool2d>();
  for_each_option("separable", 5, [](const std::string& name, auto on) {
    expect_spatial_layer(
        name, 2, nn::SeparableConv2d(4, 3, 3, {on(0) ? 2 : 1, on(1) ? 1 : 0, on(2) ? 2 : 1, on(3), on(4) ? 2 : 1}));
  });
}

TEST(ExportedLayers, OfVolumes) { expect_spatial_layers<3, nn::MaxPool3d, nn::AvgPool3d, nn::LPPool3d>(); }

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

TEST(ExportedLayers, Lookups) {
  const auto tokens = [](const Tensor& x) { return argmax(x, 2); };
  for_each_option("option", 1, [&](const std::string& name, auto on) {
    const std::optional<int64_t> padding = on(0) ? std::optional<int64_t>(1) : std::nullopt;
    nn::Embedding table(4, 3, {.padding_idx = padding});
    expect_layer("embedding_" + name, &table, 2, [&](const Tensor& x) { return table(tokens(x)); });
    for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
      nn::EmbeddingBag bags(4, 3, {.mode = mode, .padding_idx = padding});
      expect_layer("bag_" + std::to_string(static_cast<int>(mode)) + name, &bags, 2,
                   [&](const Tensor& x) { return bags(tokens(x)); });
    }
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
  for_each_option("decoder", 5, [](const std::string& name, auto on) {
    nn::TransformerDecoderLayer layer(
        4, 2, {.dim_feedforward = 5, .layer_norm_eps = 0.1, .batch_first = on(0), .norm_first = on(1), .bias = on(2)});
    expect_layer(name, &layer, 2, [&](const Tensor& x) {
      const Tensor memory = cat({x, -x}, on(0) ? 1 : 0);
      const Tensor padding = (on(0) ? memory : memory.transpose(0, 1)).select(2, 0) > 1;
      return layer(x, memory, {.memory_key_padding_mask = on(3) ? padding : Tensor(), .tgt_is_causal = on(4)});
    });
  });
}

}  // namespace
}  // namespace spool::testing
