#include <cmath>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(RecurrentLayers);

/// Sets the parameters in their order: weight_ih, weight_hh, bias_ih and bias_hh for each direction.
void assign(nn::Module& layer, const std::vector<std::vector<double>>& values, Device device) {
  for (std::size_t index = 0; const Tensor& each : layer.parameters()) {
    each.copy_(tensor(values[index++ % values.size()]).reshape(each.shape()));
  }
  layer.to(device);
}

/// One LSTM layer from elementary ops.
Tensor plain_lstm(const Tensors& weights, const Tensor& sequence) {
  Tensor h = zeros({sequence.size(1), weights[1].size(1)}, {.dtype = sequence.dtype(), .device = sequence.device()});
  Tensor c = h;
  Tensors outputs;
  for (int64_t time = 0; time < sequence.size(0); ++time) {
    const Tensors gates =
        chunk(linear(sequence[time], weights[0], weights[2]) + linear(h, weights[1], weights[3]), 4, 1);
    c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    outputs.push_back(h = sigmoid(gates[3]) * tanh(c));
  }
  return stack(outputs);
}

TEST_P(RecurrentLayers, CellsGiveTheKnownValues) {
  const Tensor one = ones({1, 1, 1}, on_device());
  nn::LSTM lstm(1, 1, {.bias = false});
  assign(lstm, {{1, 3, -1, 2}, {0, 0, 0, 0}}, device());
  const auto [output, h, c] = lstm(one, {.c = one});
  EXPECT_TRUE(holds(cat({h, c}), {0.331491, 0.395804}));

  nn::GRU gru(1, 1);
  assign(gru, {{0, 0, 0}, {0, 0, 1}, {0, 0, 0}, {0, 0, 1}}, device());
  EXPECT_TRUE(holds(gru(one * 0, one).h, {0.880797}));
}

TEST_P(RecurrentLayers, EachDirectionStopsAtTheLength) {
  nn::RNN rnn(1, 1, {.nonlinearity = nn::Nonlinearity::relu, .bias = false, .bidirectional = true});
  assign(rnn, {{1}, {2}}, device());
  const auto [output, h] = rnn(reals({1, 2, NAN}, {3, 1, 1}), {}, {.lengths = tensor<int64_t>({2})});
  EXPECT_TRUE(holds(output, {1, 5, 4, 2, 0, 0}));
  EXPECT_TRUE(holds(h, {4, 5}));
  for (const auto& [param, grad] : backward(sum(output))) EXPECT_TRUE(holds(grad == grad, {1}));
  EXPECT_ERROR(rnn(reals({1, 2}, {2, 1, 1}), {}, {.lengths = integers({3})}), "lengths", "one is 3");
}

TEST_P(RecurrentLayers, TheFusedLayerEqualsElementaryOps) {
  // The sizes take each way of sharing the work among threads.
  for (const auto& [batch, hidden] : {std::pair{3, 6}, {37, 70}, {9, 400}}) {
    nn::LSTM lstm(4, hidden);
    lstm.to(DType::f64);
    lstm.to(device());
    lstm.eval();
    const Tensor sequence = parameter(randn({5, batch, 4}, on_device(DType::f64)));
    Tensors inputs = lstm.parameters();
    inputs.push_back(sequence);
    const GradientsOptions strided{.seeds = {randn({hidden, batch, 5}, on_device(DType::f64)).permute({2, 1, 0})},
                                   .retain_graph = true};
    const Tensors expected = gradients({plain_lstm(inputs, sequence)}, inputs, strided);
    const Tensor output = lstm(sequence).output;
    EXPECT_TRUE(near(output, plain_lstm(inputs, sequence), 1e-12));
    for (int repeat = 0; repeat < 2; ++repeat) EXPECT_TRUE(near(gradients({output}, inputs, strided), expected, 1e-12));

    lstm.to(DType::f32);
    EXPECT_TRUE(near(gradients({lstm(sequence.to(DType::f32)).output}, inputs, strided), expected, 1e-5));
    lstm.freeze();
    EXPECT_TRUE(near(gradients({lstm(sequence.to(DType::f32)).output}, {sequence}, strided)[0], expected.back(), 1e-5));
  }
}

// On a GPU, lengths turn a compiled layer from cuDNN's kernels to Spool's own.
TEST_P(RecurrentLayers, FullLengthsChangeNothing) {
  const auto check = [](auto layer, DType dtype, double tolerance) {
    layer.to(dtype);
    layer.to(device());
    const Tensor sequence = parameter(randn({6, 5, 4}, on_device(dtype)));
    const Tensor state = parameter(randn({4, 5, 7}, on_device(dtype)));
    Tensors inputs = layer.parameters();
    inputs.insert(inputs.end(), {sequence, state});
    const auto results = [&](const Tensor& lengths) {
      const auto result = layer(sequence, {state}, {.lengths = lengths});
      Tensors all = gradients({sum(sin(result.output)) + sum(square(result.h))}, inputs);
      all.insert(all.end(), {result.output, result.h});
      return all;
    };
    const Tensors expected = results(full({5}, 6));
    auto compiled = compile([&] { return results({}); });
    EXPECT_TRUE(near(results({}), expected, tolerance));
    for (int call = 0; call < 4; ++call) EXPECT_TRUE(near(compiled(), expected, tolerance));
    EXPECT_TRUE(near(compile(results, {.plan_at_once = true})(full({5}, 6)), expected, tolerance));
  };
  const auto check_all = [&](DType dtype, double tolerance) {
    check(nn::LSTM(4, 7, {.num_layers = 2, .bidirectional = true}), dtype, tolerance);
    check(nn::GRU(4, 7, {.num_layers = 2, .bidirectional = true}), dtype, tolerance);
    check(nn::RNN(4, 7, {.num_layers = 4, .bias = false}), dtype, tolerance);
  };
  check_all(DType::f32, 1e-5);
  check_all(DType::f64, 1e-12);
  set_allow_tf32(true);  // Only then does cuDNN take f32.
  check_all(DType::f32, device() == Device::cpu() ? 1e-5 : 2e-3);
}

TEST_P(RecurrentLayers, AnInitialStateBroadcasts) {
  nn::LSTM lstm(3, 2);
  lstm.to(device());
  const Tensor sequence = randn({5, 2, 3}, on_device());
  const Tensor c = parameter(reals({1, -1}, {2, 1}));
  const Tensor output = lstm(sequence, {.c = c}).output;
  EXPECT_TRUE(near(output, lstm(sequence, {.c = reals({1, 1, -1, -1}, {1, 2, 2})}).output));
  for (const auto& [param, grad] : backward(sum(output))) EXPECT_EQ(grad.shape(), param.shape());
  EXPECT_ERROR(lstm(sequence, {.c = reals({1, 2, 3})}), "LSTM", "[3]", "[1, 2, 2]");
  EXPECT_ERROR(lstm(sequence[0]), "LSTM", "[time, batch, 3]", "[2, 3]");
}

TEST_P(RecurrentLayers, StepsAndChunksEqualTheWholeSequence) {
  nn::LSTM lstm(4, 6, {.num_layers = 2, .batch_first = true});
  lstm.to(device());
  const Tensor sequence = randn({3, 5, 4}, on_device());
  const auto [output, h, c] = lstm(sequence);
  EXPECT_TRUE(near(lstm(unbind(sequence, 1)).output, unbind(output, 1)));
  nn::LSTM::State state;
  for (const Tensor& part : split(sequence, 2, 1)) state = detach(lstm(part, state).state());
  EXPECT_TRUE(near({state.h, state.c}, {h, c}));
}

TEST_P(RecurrentLayers, CarryingAStateWithoutDetachIsExplained) {
  nn::GRU gru(4, 6);
  gru.to(device());
  optim::SGD sgd(gru.parameters());
  const Tensor part = randn({5, 3, 4}, on_device());
  const auto first = gru(part);
  sgd.step(backward(sum(first.output)));
  EXPECT_ERROR(backward(sum(gru(part, first.state()).output)), "detach");
}

TEST_P(RecurrentLayers, DropoutActsBetweenLayersInTrainingOnly) {
  nn::GRU gru(4, 6, {.num_layers = 2, .dropout = 0.5});
  gru.to(device());
  const Tensor sequence = randn({5, 3, 4}, on_device());
  const Tensor training = gru(sequence).h;
  gru.eval();
  EXPECT_TRUE(near(training[0], gru(sequence).h[0]));
  EXPECT_FALSE(near(training[1], gru(sequence).h[1]));
  EXPECT_TRUE(near(gru(sequence).h, gru(sequence).h, 0));
  EXPECT_ERROR(nn::GRU(4, 6, {.dropout = 0.5}), "between layers");
}

}  // namespace
}  // namespace spool::testing
