#include "tests/ops/op_table.h"

namespace spool::testing {
namespace {

using enum OpRow::Flags;
using In = const Tensors&;
using Inputs = std::vector<InputSpec>;

OpRow several(std::string name, Inputs inputs, Tensors (*function)(In), int flags = kUsual) {
  return {std::move(name), std::move(inputs), [=] { return Subject{function}; }, flags};
}

OpRow op(std::string name, Inputs inputs, Tensor (*function)(In), int flags = kUsual) {
  return {std::move(name), std::move(inputs), [=] { return Subject{[=](In x) { return Tensors{function(x)}; }}; },
          flags};
}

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

Tensor with_fixed_seed(const std::function<Tensor()>& body) {
  const RandomState before = get_rng_state();
  manual_seed(7);
  Tensor result = body();
  set_rng_state(before);
  return result;
}

std::vector<OpRow> elementwise_rows() {
  const Inputs one{real({kBatch, 19})};
  const Inputs above_zero{positive({kBatch, 19})};
  const Inputs two{real({kBatch, 1, 19}), real({2, 19})};
  return {
      op(
          "negate", one, [](In x) { return -x[0]; }, kIntegers),
      op(
          "abs", one, [](In x) { return abs(x[0]); }, kIntegers),
      op(
          "square", one, [](In x) { return square(x[0]); }, kIntegers),
      op(
          "floor", one, [](In x) { return floor(x[0]); }, kIntegers),
      op(
          "relu", one, [](In x) { return relu(x[0]); }, kIntegers),
      op("exp", one, [](In x) { return exp(x[0]); }),
      op("log", above_zero, [](In x) { return log(x[0]); }),
      op("sqrt", above_zero, [](In x) { return sqrt(x[0]); }),
      op("sin", one, [](In x) { return sin(x[0]); }),
      op("cos", one, [](In x) { return cos(x[0]); }),
      op("tanh", one, [](In x) { return tanh(x[0]); }),
      op("sigmoid", one, [](In x) { return sigmoid(x[0]); }),
      op(
          "add", two, [](In x) { return x[0] + x[1]; }, kIntegers),
      op(
          "subtract", two, [](In x) { return x[0] - x[1]; }, kIntegers),
      op(
          "multiply", two, [](In x) { return x[0] * x[1]; }, kIntegers),
      op("divide", {real({kBatch, 5}), positive({kBatch, 1})}, [](In x) { return x[0] / x[1]; }),
      op("with_numbers", above_zero, [](In x) { return (2 - x[0] * 3 + 1 / x[0]) / 4; }),
      op("pow", {positive({kBatch, 5}), real({5})}, [](In x) { return pow(x[0], x[1]); }),
      op("pow_with_numbers", above_zero, [](In x) { return pow(x[0], 2) + pow(x[0], 1.5) + pow(2, x[0]); }),
      op(
          "maximum", two, [](In x) { return maximum(x[0], x[1]); }, kIntegers),
      op(
          "minimum", two, [](In x) { return minimum(x[0], x[1]) + minimum(x[0], 1); }, kIntegers),
      op(
          "floor_divide", {real({kBatch, 5}), positive({5})}, [](In x) { return floor_divide(x[0], x[1]); }, kIntegers),
      op(
          "remainder", {real({kBatch, 5}), positive({5})}, [](In x) { return remainder(x[0], x[1]); }, kIntegers),
      several(
          "compare", two,
          [](In x) { return Tensors{x[0] == x[1], x[0] != x[1], x[0]<x[1], x[0] <= 0, 0> x[1], x[0] >= x[1]}; },
          kNoGradient | kIntegers),
      op(
          "where", two, [](In x) { return where(x[0] > 0, x[0] * 2, x[1]); }, kIntegers),
      op("in_place", two,
         [](In x) {
           Tensor y = x[0] + x[1];
           y *= x[0];
           y += x[1];
           y -= 1;
           y /= 2;
           return y;
         }),
      op(
          "copy_in_place", two, [](In x) { return (x[0] * x[1]).copy_(x[1]) + zeros_like(x[0]).fill_(2); }, kIntegers),
      op(
          "cast", one, [](In x) { return x[0].to(DType::f64).clone().to(x[0].dtype()); }, kIntegers),
      op(
          "dropout", one, [](In x) { return with_fixed_seed([&] { return dropout(x[0], {.p = 0.25}); }); }, kNoExport),
  };
}

std::vector<OpRow> shape_rows() {
  const Inputs one{real({kBatch, 4, 6})};
  const Inputs pair{real({kBatch, 4, 6}), real({kBatch, 4, 6})};
  return {
      op(
          "reshape", one, [](In x) { return x[0].reshape({x[0].size(0) * 2, 12}); }, kIntegers),
      op(
          "flatten", one, [](In x) { return x[0].flatten(0, 1); }, kIntegers),
      op(
          "flatten_trailing", one, [](In x) { return flatten(x[0], 1); }, kIntegers),
      op(
          "permute", one, [](In x) { return x[0].permute({2, 0, 1}).contiguous(); }, kIntegers),
      op(
          "transpose", one, [](In x) { return x[0].transpose(-1, 1).flatten(1); }, kIntegers),
      op(
          "expand", {real({kBatch, 1, 6})}, [](In x) { return x[0].expand({2, -1, 4, 6}); }, kIntegers),
      op(
          "squeeze", {real({kBatch, 1, 6})}, [](In x) { return x[0].squeeze(1).unsqueeze(-1); }, kIntegers),
      op(
          "slice", one, [](In x) { return x[0].slice(2, 1, -1, 2) * x[0].slice(2, -2); }, kIntegers),
      op(
          "select", one, [](In x) { return x[0].select(1, -1) * x[0].select(1, 1); }, kIntegers),
      op(
          "cat", {real({kBatch, 2, 6}), real({kBatch, 3, 6})}, [](In x) { return cat({x[0], x[1], x[0]}, 1); },
          kIntegers),
      op(
          "stack", pair, [](In x) { return stack(x, -1); }, kIntegers),
      several(
          "split", one, [](In x) { return split(x[0], 4, 2); }, kIntegers),
      op(
          "chunk", one, [](In x) { return chunk(x[0], 3, 2)[1]; }, kIntegers),
      several(
          "unbind", one, [](In x) { return unbind(x[0], 1); }, kIntegers),
      op(
          "index_select", {real({kBatch, 4, 6}), index(4, {7})}, [](In x) { return index_select(x[0], 1, x[1]); },
          kIntegers),
      op("embedding", {index(5, {kBatch, 4}), real({5, 18})}, [](In x) { return embedding(x[0], x[1]); }),
      op(
          "gather", {real({kBatch, 5}), index(5, {kBatch, 7})}, [](In x) { return gather(x[0], 1, x[1]); }, kIntegers),
      op(
          "creation", one,
          [](In x) {
            const TensorOptions like{.dtype = x[0].dtype(), .device = x[0].device()};
            return x[0] * ones_like(x[0]) + full({x[0].size(0), 1, 6}, 2, like) + arange(6, like);
          },
          kIntegers),
  };
}

std::vector<OpRow> reduction_rows() {
  const Inputs one{real({kBatch, 5, 18})};
  const Inputs classified{real({kBatch, 21}), index(21, {kBatch})};
  return {
      op(
          "sum", one, [](In x) { return sum(x[0]); }, kIntegers),
      op(
          "sum_leading", one, [](In x) { return sum(x[0], {0}); }, kIntegers),
      op(
          "sum_apart", one, [](In x) { return sum(x[0], {0, 2}, {.keepdim = true}); }, kIntegers),
      op(
          "sum_nothing", one, [](In x) { return sum(x[0], {}); }, kIntegers),
      op("mean", one, [](In x) { return mean(x[0], {1}) + mean(x[0], {-1, 1}).unsqueeze(1); }),
      op(
          "max", one, [](In x) { return max(x[0], -1); }, kIntegers),
      op(
          "min", one, [](In x) { return min(x[0], {0, 1}) + min(x[0]); }, kIntegers | kNeedsElements),
      op(
          "argmax", one, [](In x) { return argmax(x[0], 1); }, kIntegers | kNoGradient),
      op("var", one, [](In x) { return var(x[0], {1, 2}); }),
      op("var_over_batch", one, [](In x) { return var(x[0], {0, 1}, {.correction = 0}); }),
      op("softmax", one, [](In x) { return softmax(x[0], 1); }),
      op("log_softmax", one, [](In x) { return log_softmax(x[0], -1); }),
      op(
          "cross_entropy", classified, [](In x) { return cross_entropy(x[0], x[1]); }, kNoExport),
      op(
          "cross_entropy_of_many_classes", {real({kBatch, 700}), index(700, {kBatch})},
          [](In x) { return cross_entropy(x[0], x[1], {.reduction = Reduction::sum}); }, kNoExport),
      op(
          "cross_entropy_with_options", {real({kBatch, 3, 4}), index(3, {kBatch, 4})},
          [](In x) {
            return cross_entropy(x[0], x[1], {.ignore_index = 1, .reduction = Reduction::none, .label_smoothing = 0.1});
          },
          kNoExport),
      op("cross_entropy_with_probabilities", {real({kBatch, 5}), positive({kBatch, 5})},
         [](In x) { return cross_entropy(x[0], x[1], {.label_smoothing = 0.1}); }),
      op("mse_loss", {real({kBatch, 5}), real({kBatch, 5})}, [](In x) { return mse_loss(x[0], x[1]); }),
  };
}

std::vector<OpRow> layer_rows() {
  const InputSpec images = real({kBatch, 4, 9, 7});
  const InputSpec sequence = real({5, kBatch, 4});
  const InputSpec state = real({4, kBatch, 6});
  return {
      op("matmul", {real({kBatch, 20}), real({20, 17})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_over_batch", {real({4, kBatch}), real({kBatch, 5})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_batched", {real({kBatch, 1, 4, 5}), real({2, 5, 6})}, [](In x) { return matmul(x[0], x[1]); }),
      op("matmul_vectors", {real({5}), real({kBatch, 5, 5})}, [](In x) { return matmul(matmul(x[0], x[1]), x[0]); }),
      op("linear", {real({kBatch, 20}), real({24, 20}), real({24})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("linear_3d", {real({kBatch, 2, 5}), real({7, 5}), real({7})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("linear_to_one", {real({kBatch, 5}), real({1, 5}), real({1})}, [](In x) { return linear(x[0], x[1], x[2]); }),
      op("conv2d", {images, real({6, 4, 3, 3}), real({6})},
         [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); }),
      op("conv2d_uneven", {images, real({6, 2, 3, 2})},
         [](In x) {
           return conv2d(x[0], x[1], {}, {.stride = {2, 3}, .padding = {2, 0}, .dilation = {2, 1}, .groups = 2});
         }),
      op("conv2d_depthwise", {images, real({4, 1, 3, 3})}, [](In x) { return conv2d(x[0], x[1], {}, {.groups = 4}); }),
      op("conv2d_pointwise", {images, real({5, 4, 1, 1})}, [](In x) { return conv2d(x[0], x[1], {}, {.stride = 2}); }),
      op("conv2d_one_channel", {real({kBatch, 1, 6, 6}), real({1, 1, 3, 3})}, [](In x) { return conv2d(x[0], x[1]); }),
      op("max_pool2d", {images}, [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }),
      op("max_pool2d_uneven", {images},
         [](In x) { return max_pool2d(x[0], {2, 3}, {.stride = 2, .dilation = {3, 1}, .ceil_mode = true}); }),
      op("avg_pool2d", {images}, [](In x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }),
      op("avg_pool2d_uneven", {images},
         [](In x) {
           return avg_pool2d(x[0], {4, 2},
                             {.stride = 2, .padding = {1, 0}, .ceil_mode = true, .count_include_pad = false});
         }),
      op("global_avg_pool2d", {images}, [](In x) { return adaptive_avg_pool2d(x[0], 1); }),
      op("adaptive_avg_pool2d", {images}, [](In x) { return adaptive_avg_pool2d(x[0], {3, 7}); }),
      op(
          "adaptive_avg_pool2d_uneven", {images}, [](In x) { return adaptive_avg_pool2d(x[0], {4, 10}); }, kNoExport),
      op(
          "batch_norm_training", {images, real({4}), real({4})},
          [](In x) { return batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true}); }, kNoExport),
      op(
          "batch_norm_plain", {real({kBatch, 3, 5})}, [](In x) { return batch_norm(x[0], {}, {}, {.training = true}); },
          kNoExport),
      op("batch_norm_eval", {images, real({4}), positive({4}), real({4}), real({4})},
         [](In x) { return batch_norm(x[0], x[1], x[2], {.weight = x[3], .bias = x[4]}); }),
      recurrent<nn::RNN>("rnn", {sequence}, nn::RNNOptions{}),
      recurrent<nn::RNN>(
          "rnn_relu_in_full", {sequence, lengths(5), state},
          nn::RNNOptions{.num_layers = 2, .nonlinearity = nn::Nonlinearity::relu, .bidirectional = true}),
      recurrent<nn::GRU>("gru", {sequence}, {}),
      recurrent<nn::GRU>("gru_without_bias", {real({kBatch, 5, 4})}, {.bias = false, .batch_first = true}),
      recurrent<nn::GRU>("gru_in_full", {sequence, lengths(5), state}, {.num_layers = 2, .bidirectional = true}),
      recurrent<nn::LSTM>("lstm", {sequence}, {}),
      recurrent<nn::LSTM>("lstm_of_one_step", {real({1, kBatch, 4})}, {.bias = false, .bidirectional = true}),
      recurrent<nn::LSTM>("lstm_in_full", {sequence, lengths(5), state, real({6})},
                          {.num_layers = 2, .bidirectional = true}),
  };
}

}  // namespace

const std::vector<OpRow>& op_table() {
  static const std::vector<OpRow> table = [] {
    std::vector<OpRow> all;
    for (const auto rows : {elementwise_rows, shape_rows, reduction_rows, layer_rows}) {
      for (OpRow& row : rows()) all.push_back(std::move(row));
    }
    return all;
  }();
  return table;
}

}  // namespace spool::testing
