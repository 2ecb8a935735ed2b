#include "tests/ops/table/op_table.h"

namespace spool::testing {
namespace {

/// The inputs are the sequence, then the lengths if there are two, or the initial states if there are more.
template <class Layer, class Options = nn::RecurrentOptions>
OpRow recurrent(std::string name, Inputs inputs, Options options) {
  const auto make = [=] {
    const auto layer = std::make_shared<Layer>(4, 6, options);
    const auto function = [layer](In x) -> Tensors {
      const Tensor given_lengths = x.size() > 1 ? x[1] : Tensor();
      const Tensor h = x.size() > 2 ? x[2] : Tensor();
      if constexpr (std::is_same_v<Layer, nn::LSTM>) {
        const auto result = (*layer)(x[0], {h, x.size() > 3 ? x[3] : Tensor()}, {.lengths = given_lengths});
        return {result.output, result.h, result.c};
      } else {
        const auto result = (*layer)(x[0], h, {.lengths = given_lengths});
        return {result.output, result.h};
      }
    };
    return Subject{function, layer};
  };
  return {std::move(name), std::move(inputs), make};
}

template <class Make, class Call>
OpRow layer(std::string name, Inputs inputs, Make make, Call call) {
  return {std::move(name), std::move(inputs), [=] {
            const auto self = std::make_shared<decltype(make())>(make());
            return Subject{[=](In x) { return call(*self, x); }, self};
          }};
}

template <class Make>
OpRow layer(std::string name, Inputs inputs, Make make) {
  return layer(std::move(name), std::move(inputs), make, [](auto& self, In x) { return Tensors{self(x[0])}; });
}

}  // namespace

std::vector<OpRow> layer_rows() {
  const InputSpec sequence = real({5, kBatch, 4});
  const InputSpec state = real({4, kBatch, 6});
  const InputSpec signals = real({kBatch, 4, 9});
  const InputSpec small = real({kBatch, 2, 4, 5});
  const Inputs step{real({kBatch, 4}), real({kBatch, 6})};
  const Difference hides_values = number_for_nan("a masked value takes no part, where PyTorch multiplies it by 0");
  return {
      recurrent<nn::RNN>("rnn", {sequence}, nn::RNNOptions{}),
      recurrent<nn::RNN>(
          "rnn_relu_in_full", {sequence, lengths(5), state},
          nn::RNNOptions{.num_layers = 2, .nonlinearity = nn::Nonlinearity::relu, .bidirectional = true}),
      recurrent<nn::GRU>("gru", {sequence}, {}).but(kCancelsLater),
      recurrent<nn::GRU>("gru_without_bias", {real({kBatch, 5, 4})}, {.bias = false, .batch_first = true})
          .but(kCancelsLater),
      recurrent<nn::GRU>("gru_in_full", {sequence, lengths(5), state}, {.num_layers = 2, .bidirectional = true}),
      recurrent<nn::LSTM>("lstm", {sequence}, {}),
      recurrent<nn::LSTM>("lstm_of_one_step", {real({1, kBatch, 4})}, {.bias = false, .bidirectional = true}),
      recurrent<nn::LSTM>("lstm_in_full", {sequence, lengths(5), state, real({6})},
                          {.num_layers = 2, .bidirectional = true}),
      recurrent<nn::LSTM>("lstm_with_projections", {sequence, lengths(5), real({4, kBatch, 3}), real({6})},
                          {.num_layers = 2, .bidirectional = true, .proj_size = 3})
          .with(kNoExport),
      layer("Linear", {real({kBatch, 5})}, [] { return nn::Linear(5, 3); }),
      layer("Embedding", {indices(4, {kBatch, 6})}, [] { return nn::Embedding(4, 3); }),
      layer("EmbeddingBag", {indices(4, {kBatch, 6})}, [] { return nn::EmbeddingBag(4, 3, {.padding_idx = 1}); }),
      layer("weight_norm", {real({kBatch, 5})}, [] { return nn::weight_norm(nn::Linear(5, 3)); }),
      layer("weight_norm_of_Conv1d", {signals}, [] { return nn::weight_norm(nn::Conv1d(4, 2, 3), {.axis = 2}); }),
      layer("spectral_norm", {signals},
            [] {
              auto made = nn::spectral_norm(nn::ConvTranspose1d(4, 2, 3));
              made.eval();
              return made;
            }),
      layer("LoRA", {real({kBatch, 5})},
            [] {
              nn::Linear made(5, 3);
              nn::add_lora(made, {"weight"}, {.rank = 2, .alpha = 3});
              made.unfreeze();
              nn::init::normal_(made.parameters().back());
              return made;
            }),
      layer("PReLU", {signals}, [] { return nn::PReLU(4); }),
      layer("Conv1d", {signals},
            [] { return nn::Conv1d(4, 2, 4, {.padding = Padding::same(), .padding_mode = PadMode::reflect}); }),
      layer("Conv3d", {real({kBatch, 2, 3, 4, 3})}, [] { return nn::Conv3d(2, 3, 2); }),
      layer("ConvTranspose2d", {small}, [] { return nn::ConvTranspose2d(2, 3, 4, {.stride = 2, .padding = 1}); })
          .but(kSkipsPadding),
      layer("SeparableConv2d", {small},
            [] { return nn::SeparableConv2d(2, 3, 3, {.padding = 1, .depth_multiplier = 2}); })
          .but(kSkipsPadding),
      layer("BatchNorm1d", {signals}, [] { return nn::BatchNorm1d(4, {.track_running_stats = false}); }),
      layer("LayerNorm", {signals}, [] { return nn::LayerNorm(9); }),
      layer("RMSNorm", {signals}, [] { return nn::RMSNorm(9, {.eps = 1e-6}); }),
      layer("GroupNorm", {signals}, [] { return nn::GroupNorm(2, 4); }),
      layer("InstanceNorm", {signals}, [] { return nn::InstanceNorm1d(4, {.affine = true}); }),
      layer(
          "RNNCell", step, [] { return nn::RNNCell(4, 6); },
          [](auto& self, In x) -> Tensors { return {self(x[0], self(x[0], x[1]))}; }),
      layer(
          "GRUCell", step, [] { return nn::GRUCell(4, 6); },
          [](auto& self, In x) -> Tensors { return {self(x[0], x[1]), self(x[0])}; }),
      layer(
          "LSTMCell", step, [] { return nn::LSTMCell(4, 6); },
          [](auto& self, In x) -> Tensors {
            const auto [h, c] = self(x[0], {x[1], -x[1]});
            return {h, c};
          }),
      layer(
          "MultiheadAttention", {sequence, real({3, kBatch, 6}), real({3, kBatch, 2}), real({5, 3})},
          [] { return nn::MultiheadAttention(4, 2, {.kdim = 6, .vdim = 2}); },
          [](auto& self, In x) -> Tensors {
            const auto [output, weights] = self(x[0], x[1], x[2], {.attn_mask = x[3]});
            return {output, weights};
          }),
      layer(
          "MultiheadAttention_packed", {sequence, real({3, kBatch, 4})}, [] { return nn::MultiheadAttention(4, 2); },
          [](auto& self, In x) -> Tensors { return {self.attend(x[0], x[1], x[1])}; }),
      layer(
          "TransformerEncoderLayer", {real({kBatch, 5, 8}), lengths(5)},
          [] {
            return nn::TransformerEncoderLayer(
                8, 2, {.dim_feedforward = 7, .dropout = 0, .activation = silu, .batch_first = true});
          },
          [](auto& self, In x) -> Tensors {
            return {self(x[0], {.key_padding_mask = arange(5, {.device = x[0].device()}) >= x[1].unsqueeze(1)})};
          })
          .but(kCancelsLater),
      layer(
          "TransformerEncoderLayer_causal", {real({5, kBatch, 8})},
          [] {
            return nn::TransformerEncoderLayer(
                8, 2, {.dim_feedforward = 7, .dropout = 0, .activation = silu, .norm_first = true});
          },
          [](auto& self, In x) -> Tensors { return {self(x[0], {.is_causal = true})}; })
          .but(hides_values),
      layer(
          "TransformerDecoderLayer", {real({kBatch, 4, 8}), real({kBatch, 5, 8}), lengths(5)},
          [] {
            return nn::TransformerDecoderLayer(
                8, 2, {.dim_feedforward = 7, .dropout = 0, .activation = silu, .batch_first = true});
          },
          [](auto& self, In x) -> Tensors {
            const Tensor padding = arange(5, {.device = x[0].device()}) >= x[2].unsqueeze(1);
            return {self(x[0], x[1], {.memory_key_padding_mask = padding, .tgt_is_causal = true})};
          })
          .but(hides_values),
      layer(
          "TransformerDecoderLayer_cached",
          {ordinary({2, kBatch, 8}), ordinary({3, kBatch, 8}), ordinary({5, kBatch, 8})},
          [] {
            return nn::TransformerDecoderLayer(
                8, 2, {.dim_feedforward = 7, .dropout = 0, .activation = silu, .norm_first = true});
          },
          [](auto& self, In x) -> Tensors {
            nn::DecoderCache cache;
            const Tensor first = self(x[0], x[2], {.tgt_is_causal = true}, cache);
            return {cat({first, self(x[1], x[2], {.tgt_is_causal = true}, cache)})};
          })
          .but(number_for_nan("the first call has no later keys to give the weight 0")),
  };
}

}  // namespace spool::testing
