#include "tests/threads/workloads.h"

#include <memory>

namespace spool::testing {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The function's value on random parameters, and its gradients.
Workload differentiated(const std::string& name, const std::vector<Shape>& shapes, const Function& function,
                        DType dtype = DType::f32) {
  Tensors inputs;
  for (const Shape& shape : shapes) inputs.push_back(parameter(randn(shape, {.dtype = dtype})));
  const Tensor seed = randn_like(function(inputs));
  const auto run = [=] {
    const Tensor value = function(inputs);
    Tensors results = gradients({value}, inputs, {.seeds = {seed}});
    results.push_back(detach(value));
    return results;
  };
  return {name, run, dtype == DType::bf16 ? 2e-2 : 1e-4};
}

/// Its plan keeps the weight packed from one call to the next.
Workload compiled(const std::string& name, const Shape& input, const Shape& weight, const Function& function) {
  const Tensors inputs{randn(input), parameter(randn(weight))};
  auto step = compile([=] { return function(inputs); });
  return {name, [=]() mutable {
            const NoGrad inference;
            return Tensors{step(), step(), step()};
          }};
}

Workload recurrent(const std::string& name, int64_t time, int64_t batch, int64_t width) {
  const auto lstm = std::make_shared<nn::LSTM>(8, width);
  return differentiated(name, {{time, batch, 8}}, [=](const Tensors& in) { return (*lstm)(in[0]).output; });
}

}  // namespace

std::vector<Workload> make_workloads(int64_t size) {
  const LocalRandom random({.seed = 1});
  const Function multiplied = [](const Tensors& in) { return matmul(in[0], in[1]); };
  const Function padded = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); };
  const Function strided = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.stride = 2}); };
  const Function depthwise = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.groups = 16}); };
  const Shape matrix{300 + size, 500};
  const Shape images{5 + size, 16, 24, 24};
  const Tensor labels = randint(500, {matrix[0]});
  const Tensor rows = randint(matrix[0], {400});
  const auto sorted = [keys = randn({40 + size, 100})] { return Tensors{argsort(keys)}; };
  const auto drawn = [=] {
    const LocalRandom own({.seed = 2});
    return Tensors{rand(matrix)};
  };
  return {
      differentiated("matmul", {{128 + size, 200}, {200, 128}}, multiplied),
      differentiated("long matmul", {{256 + size, 260}, {260, 256}}, multiplied),
      differentiated("deep matmul", {{8 + size, 4000}, {4000, 16}}, multiplied),
      differentiated("batched matmul", {{20 + size, 32, 40}, {20 + size, 40, 48}}, multiplied),
      differentiated("f64 matmul", {{128 + size, 200}, {200, 128}}, multiplied, DType::f64),
      differentiated("f64 batched matmul", {{20 + size, 32, 40}, {20 + size, 40, 48}}, multiplied, DType::f64),
      differentiated("bf16 matmul", {{128 + size, 200}, {200, 128}}, multiplied, DType::bf16),
      differentiated("Winograd", {images, {32, 16, 3, 3}}, padded),
      differentiated("streamed Winograd", {{2 + size, 192, 8, 8}, {192, 192, 3, 3}}, padded),
      differentiated("convolution", {images, {24, 16, 5, 5}}, strided),
      differentiated("depthwise convolution", {images, {16, 1, 3, 3}}, depthwise),
      differentiated("f64 convolution", {images, {24, 16, 5, 5}}, strided, DType::f64),
      differentiated("pooling", {images},
                     [](const Tensors& in) { return max_pool2d(in[0], 2) + avg_pool2d(in[0], 2); }),
      differentiated("softmax", {matrix}, [](const Tensors& in) { return sum(softmax(in[0], 1) * in[0], 0); }),
      differentiated("cumsum", {matrix}, [](const Tensors& in) { return cumsum(in[0], 1)[7]; }),
      differentiated("lookup", {matrix}, [=](const Tensors& in) { return sum(embedding(rows, in[0]), 1); }),
      differentiated("cross entropy", {matrix}, [=](const Tensors& in) { return cross_entropy(in[0], labels); }),
      recurrent("LSTM by sequence", 12, 70 + size, 32),
      recurrent("LSTM by slice", 5, 2 + size, 250),
      recurrent("LSTM by step", 2, 2 + size, 160),
      differentiated(
          "attention", {{2 + size, 300, 16}},
          [](const Tensors& in) { return scaled_dot_product_attention(in[0], in[0], in[0], {.is_causal = true}); }),
      differentiated("layer norm", {matrix, {500}},
                     [](const Tensors& in) { return layer_norm(in[0], {500}, {.weight = in[1]}); }),
      compiled("epilogue", {1600 + size, 40}, {40, 64},
               [](const Tensors& in) { return mean(softmax(matmul(in[0], in[1]), 1), 0); }),
      compiled("packed matmul", {128 + size, 200}, {200, 128}, multiplied),
      compiled("packed matmul of few rows", {8 + size, 300}, {300, 400}, multiplied),
      compiled("packed Winograd", images, {32, 16, 3, 3}, padded),
      compiled("packed convolution", images, {24, 16, 5, 5}, strided),
      {"sort", sorted, 0},
      {"random", drawn, 0},
  };
}

}  // namespace spool::testing
